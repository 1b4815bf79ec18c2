# Kubeflow Trainer, on any GPU and either OS.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: eks-training-kubeflow
spec:
  base: eks-training
  criteria: {service: eks, intent: training, platform: kubeflow}
  mixins: [platform-kubeflow]
