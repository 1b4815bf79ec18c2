# Also run `pulumi config set gcp:project ID`.
config:
  gcp:region: us-central1
  gpuyard:recipe:
    service: gke
    accelerator: b200
    os: cos
    intent: training
  gpuyard:cluster:
    version: "1.35"
  gpuyard:pools:
    gpu:
      nodes: 2
      zone: us-central1-b
      spot: true # or, in its place, `reservation: NAME`
