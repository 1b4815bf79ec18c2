config:
  neocloud:kubeconfig: test-kubeconfig.yaml
  gpuyard:recipe: {service: neocloud, accelerator: b200, intent: training}
  gpuyard:pools:
    gpu: {nodes: 4, instanceType: b200-8x, tier: priority}
