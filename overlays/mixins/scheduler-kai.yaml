# NVIDIA's KAI scheduler: gang scheduling and queues.
kind: RecipeMixin
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: scheduler-kai
spec:
  componentRefs:
    - name: kai-scheduler
      valuesFile: components/kai-scheduler/values.yaml
      dependencyRefs: [gpu-operator]
