# For a cluster of your own. Edit `attach`, and the pool's size.
config:
  gpuyard:recipe:
    service: oke
    accelerator: b200
    intent: training
  gpuyard:attach:
    kubeconfig: ~/.kube/oke.yaml
  gpuyard:pools:
    gpu:
      nodes: 2
      selector:
        node.kubernetes.io/instance-type: BM.GPU.B200.8
