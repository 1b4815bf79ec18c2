# An image for `watch.image`: Python and the watch's dependencies. gpuyard's own code still comes from the stack.
# Build it in this folder, and again whenever an upgrade of gpuyard changes requirements.txt.
FROM public.ecr.aws/docker/library/python:3.13.7-slim
COPY requirements.txt /tmp/
RUN pip install --no-cache-dir --no-deps --require-hashes --only-binary=:all: --requirement /tmp/requirements.txt
USER 65534
