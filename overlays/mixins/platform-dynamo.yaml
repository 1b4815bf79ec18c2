# NVIDIA Dynamo's operator, with Grove. List scheduler-kai beside it.
kind: RecipeMixin
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: platform-dynamo
spec:
  componentRefs:
    - name: dynamo-crds
    - name: dynamo-platform
      valuesFile: components/dynamo-platform/values.yaml
      dependencyRefs: [dynamo-crds, gpu-operator, kai-scheduler]
