# For GB200 NVL72 racks in a cluster of your own. Edit `attach`, and the pool's size and selector.
config:
  gpuyard:recipe:
    # Or eks, aks, oke, or gke with `os: cos`.
    service: any
    accelerator: gb200
    intent: training
  gpuyard:attach:
    kubeconfig: ~/.kube/racks.yaml
  gpuyard:pools:
    gpu:
      nodes: 18
      selector:
        nvidia.com/gpu.product: NVIDIA-GB200
