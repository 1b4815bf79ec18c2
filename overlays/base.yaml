# The root of every recipe: gpu-operator and nothing else.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: base
spec:
  constraints:
    - name: K8s.server.version
      value: ">= 1.33"
      remediation: gpu-operator v26.7 supports Kubernetes 1.33 and later.
  componentRefs:
    - name: gpu-operator
      valuesFile: components/gpu-operator/values.yaml
      expectedResources:
        - {kind: Deployment, name: gpu-operator, namespace: gpu-operator}
  validation:
    conformance:
      checks: [platform-health, gpu-operator-health]
