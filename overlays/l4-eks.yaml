# What every g6 cluster must show.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: l4-eks
spec:
  base: eks
  criteria: {service: eks, accelerator: l4}
  validation:
    deployment:
      checks: [operator-health, expected-resources, gpu-operator-version, check-nvidia-smi]
      constraints:
        - {name: Deployment.gpu-operator.version, value: ">= v24.6.0"}
