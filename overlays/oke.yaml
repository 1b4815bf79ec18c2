# OKE on Oracle's HPC image, which brings driver and OFED. OKE owns the device plugin.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: oke
spec:
  criteria: {service: oke}
  componentRefs:
    - name: gpu-operator
      valuesFile: components/gpu-operator/values-oke.yaml
