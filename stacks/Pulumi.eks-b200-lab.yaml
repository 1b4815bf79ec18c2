config:
  aws:region: us-east-2
  gpuyard:recipe:
    service: eks
    accelerator: b200
    intent: training
    mixins: [monitoring]
  gpuyard:cluster:
    version: "1.36"
  gpuyard:pools:
    gpu:
      nodes: 4
  gpuyard:watch:
    enabled: true
    repair: 1
  gpuyard:storage:
    checkpoints: true
    shared:
      sizeGib: 1200
  # Give each team its `roles`: IAM roles' ARNs, or the names of Identity Center's permission sets.
  gpuyard:teams:
    vision:
      nodes: 2
    language:
      nodes: 2
      borrow: 1
