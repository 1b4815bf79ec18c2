# Amazon Linux 2023 is already the default on EKS. This overlay lets a query say so.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: eks-amazonlinux
spec:
  base: eks
  criteria: {service: eks, os: amazonlinux}
