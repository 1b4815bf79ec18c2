# Ubuntu is already the GPU image on OKE. This overlay lets a query say so.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: oke-ubuntu
spec:
  base: oke
  criteria: {service: oke, os: ubuntu}
  constraints:
    - {name: OS.release.ID, value: ubuntu}
