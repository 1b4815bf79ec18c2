# Racks for inference. A model can span a rack, so the tests are those of training.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: gb200-any-inference
spec:
  base: gb200-any
  criteria: {service: any, accelerator: gb200, intent: inference}
