config:
  aws:region: us-east-2
  gpuyard:recipe:
    service: eks
    accelerator: b200
    intent: training
  gpuyard:cluster:
    version: "1.36"
  gpuyard:pools:
    gpu:
      nodes: 2
