# p6-b200 for training on Ubuntu. The driver settings come from eks-ubuntu, which also matches.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: b200-eks-ubuntu-training
spec:
  base: b200-eks-training
  criteria: {service: eks, accelerator: b200, os: ubuntu, intent: training}
