# Kubeflow Trainer, with JobSet. The stack adds a PyTorch runtime for each pool.
kind: RecipeMixin
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: platform-kubeflow
spec:
  componentRefs:
    - name: kubeflow-trainer
      valuesFile: components/kubeflow-trainer/values.yaml
