# The provider runs gpu-operator, so the stack checks its version and installs none.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: neocloud
spec:
  criteria: {service: neocloud}
  componentRefs:
    - name: gpu-operator
      overrides: {enabled: false}
