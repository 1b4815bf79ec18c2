# Racks with Kubeflow Trainer.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: gb200-any-training-kubeflow
spec:
  base: gb200-any-training
  criteria: {service: any, accelerator: gb200, intent: training, platform: kubeflow}
  mixins: [platform-kubeflow]
