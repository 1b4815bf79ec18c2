# Inference replicas stay inside a node, so NVLink is tested and the fabric is not.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: b200-any-inference
spec:
  criteria: {service: any, accelerator: b200, intent: inference}
  validation:
    performance:
      checks: [nccl-in-node]
