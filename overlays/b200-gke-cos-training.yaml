# a4-highgpu-8g for training.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: b200-gke-cos-training
spec:
  base: b200-gke-cos
  criteria: {service: gke, accelerator: b200, os: cos, intent: training}
