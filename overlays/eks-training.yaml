# The parent of every EKS training overlay.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: eks-training
spec:
  base: eks
  criteria: {service: eks, intent: training}
