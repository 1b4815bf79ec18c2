# Ubuntu is already the GPU image on AKS. This overlay lets a query say so.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: aks-ubuntu
spec:
  base: aks
  criteria: {service: aks, os: ubuntu}
  constraints:
    - {name: OS.release.ID, value: ubuntu}
