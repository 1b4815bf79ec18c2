# What every p4d cluster must show.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: a100-eks
spec:
  base: eks
  criteria: {service: eks, accelerator: a100}
  validation:
    deployment:
      checks: [operator-health, expected-resources, gpu-operator-version, check-nvidia-smi]
      constraints:
        - {name: Deployment.gpu-operator.version, value: ">= v24.6.0"}
