# g6 for training.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: l4-eks-training
spec:
  base: l4-eks
  criteria: {service: eks, accelerator: l4, intent: training}
  validation:
    performance:
      # The nodes must all-reduce over EFA, and there is no bandwidth floor.
      # None is published for g6.8xlarge.
      checks: [nccl-transport]
