# The parent of every EKS inference overlay.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: eks-inference
spec:
  base: eks
  criteria: {service: eks, intent: inference}
