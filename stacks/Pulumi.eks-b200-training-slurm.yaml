config:
  aws:region: us-east-2
  gpuyard:recipe:
    service: eks
    accelerator: b200
    intent: training
    platform: slurm
  gpuyard:cluster:
    version: "1.36"
  gpuyard:pools:
    gpu:
      nodes: 2
  gpuyard:storage:
    shared:
      sizeGib: 1200
  # Add people under gpuyard:slurm, as users: {NAME: {uid: 2001, sshKey: "ssh-ed25519 ..."}}.
