# What every p5en cluster must show.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: h200-eks
spec:
  base: eks
  criteria: {service: eks, accelerator: h200}
  validation:
    deployment:
      checks: [operator-health, expected-resources, gpu-operator-version, check-nvidia-smi]
      constraints:
        - {name: Deployment.gpu-operator.version, value: ">= v24.6.0"}
