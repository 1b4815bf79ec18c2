"""gpuyard's stack, with a bucket and a Job of your own. The Job starts only once the pool has passed."""

import pulumi
import pulumi_aws as aws
import pulumi_kubernetes as k8s

import gpuyard

built = gpuyard.run()
bucket = aws.s3.Bucket("results", force_destroy=True)
container = {"name": "hello", "image": "busybox", "command": ["echo", bucket.bucket]}
k8s.batch.v1.Job(
    "hello",
    spec={"template": {"spec": {"restartPolicy": "Never", "containers": [container]}}},
    opts=pulumi.ResourceOptions(provider=built.cluster.provider, depends_on=[built.gates["gpu"]]),
)
pulumi.export("results", bucket.bucket)
