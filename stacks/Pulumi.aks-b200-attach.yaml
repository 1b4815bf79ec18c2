# For a cluster of your own. Edit `attach`, and the pool's size and selector.
config:
  gpuyard:recipe:
    service: aks
    accelerator: b200
    intent: training
  gpuyard:attach:
    resourceGroup: my-resource-group
    name: my-cluster
  gpuyard:pools:
    gpu:
      nodes: 2
      selector:
        kubernetes.azure.com/agentpool: gpu
