# cert-manager, for Slinky and for workloads that need it.
kind: RecipeMixin
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: cert-manager
spec:
  componentRefs:
    - name: cert-manager
      valuesFile: components/cert-manager/values.yaml
