# What every p6-b300 cluster must show.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: b300-eks
spec:
  base: eks
  criteria: {service: eks, accelerator: b300}
  validation:
    deployment:
      checks: [operator-health, expected-resources, gpu-operator-version, check-nvidia-smi]
      constraints:
        - {name: Deployment.gpu-operator.version, value: ">= v25.10.0"}
