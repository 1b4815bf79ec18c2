# p6-b200 with Kubeflow Trainer, on Amazon Linux.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: b200-eks-training-kubeflow
spec:
  base: b200-eks-training
  criteria: {service: eks, accelerator: b200, intent: training, platform: kubeflow}
  mixins: [platform-kubeflow]
