# p6-b200 with Kubeflow Trainer.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: b200-eks-ubuntu-training-kubeflow
spec:
  base: b200-eks-ubuntu-training
  criteria: {service: eks, accelerator: b200, os: ubuntu, intent: training, platform: kubeflow}
  mixins: [platform-kubeflow]
