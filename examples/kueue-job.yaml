# Two whole p6-b200 nodes, as close together as the pool allows. For the stack eks-b200-training-kueue.
apiVersion: batch/v1
kind: Job
metadata:
  name: close-together
  namespace: default
  labels:
    kueue.x-k8s.io/queue-name: gpu
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      annotations:
        # Layer 4 is the leaf. Kueue widens from there if it must; podset-required-topology would wait instead.
        kueue.x-k8s.io/podset-preferred-topology: topology.k8s.aws/network-node-layer-4
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: nvcr.io/nvidia/cuda:12.8.1-base-ubuntu24.04
          command: [nvidia-smi, topo, -m]
          resources:
            limits: {nvidia.com/gpu: 8, vpc.amazonaws.com/efa: 8}
            requests: {cpu: 96, memory: 512Gi}
