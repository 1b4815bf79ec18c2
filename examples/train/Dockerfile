# AWS's image has PyTorch, NCCL, EFA, and the compiler that torch.compile needs.
FROM public.ecr.aws/deep-learning-containers/pytorch:2.13-cu133-amzn2023
# For FP8. Without its dependencies, so that the image's PyTorch stays.
RUN python -m pip install --no-cache-dir --no-deps torchao==0.18.0
WORKDIR /train
COPY *.py *.json ./
