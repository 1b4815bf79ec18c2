# BM.GPU.B200.8 for inference.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: b200-oke-inference
spec:
  base: oke
  criteria: {service: oke, accelerator: b200, intent: inference}
