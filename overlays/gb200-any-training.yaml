# Racks for training.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: gb200-any-training
spec:
  base: gb200-any
  criteria: {service: any, accelerator: gb200, intent: training}
