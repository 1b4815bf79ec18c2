# p6-b200 for training.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: b200-eks-training
spec:
  base: eks-training
  criteria: {service: eks, accelerator: b200, intent: training}
