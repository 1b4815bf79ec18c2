# p4d for training.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: a100-eks-training
spec:
  base: a100-eks
  criteria: {service: eks, accelerator: a100, intent: training}
  validation:
    performance:
      # The nodes must all-reduce over EFA, and there is no bandwidth floor.
      # The one published figure, 77 GB/s on two nodes, is for smaller messages.
      checks: [nccl-transport]
