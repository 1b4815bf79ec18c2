# cert-manager, for workloads that need it. No chart in this catalog does.
kind: RecipeMixin
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: cert-manager
spec:
  componentRefs:
    - name: cert-manager
      valuesFile: components/cert-manager/values.yaml
