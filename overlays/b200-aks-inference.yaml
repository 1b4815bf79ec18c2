# Blackwell nodes on AKS for inference. Azure lists no 8-GPU B200 size.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: b200-aks-inference
spec:
  base: aks
  criteria: {service: aks, accelerator: b200, intent: inference}
