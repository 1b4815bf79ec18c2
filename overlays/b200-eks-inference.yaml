# p6-b200 for inference.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: b200-eks-inference
spec:
  base: eks-inference
  criteria: {service: eks, accelerator: b200, intent: inference}
