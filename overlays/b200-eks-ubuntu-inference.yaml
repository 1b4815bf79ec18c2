# p6-b200 for inference on Ubuntu. The driver settings come from eks-ubuntu, which also matches.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: b200-eks-ubuntu-inference
spec:
  base: b200-eks-inference
  criteria: {service: eks, accelerator: b200, os: ubuntu, intent: inference}
