config:
  aws:region: us-east-2
  gpuyard:recipe:
    service: eks
    accelerator: b200
    os: ubuntu
    intent: inference
  gpuyard:cluster:
    version: "1.35"
  gpuyard:pools:
    gpu:
      nodes: 1
