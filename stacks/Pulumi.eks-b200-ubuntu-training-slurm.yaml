config:
  aws:region: us-east-2
  gpuyard:recipe:
    service: eks
    accelerator: b200
    os: ubuntu
    intent: training
    platform: slurm
  gpuyard:cluster:
    version: "1.35"
  gpuyard:pools:
    gpu:
      nodes: 2
