# Kubeflow Trainer, with JobSet and a PyTorch runtime for EFA nodes.
kind: RecipeMixin
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: platform-kubeflow
spec:
  componentRefs:
    - name: kubeflow-trainer
      valuesFile: components/kubeflow-trainer/values.yaml
      manifestFiles: [components/kubeflow-trainer/manifests/torch-efa-runtime.yaml]
