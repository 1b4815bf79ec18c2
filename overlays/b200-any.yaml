# What every B200 cluster must show, on any cloud.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: b200-any
spec:
  criteria: {service: any, accelerator: b200}
  validation:
    deployment:
      checks: [operator-health, expected-resources, gpu-operator-version, check-nvidia-smi]
      constraints:
        - name: Deployment.gpu-operator.version
          value: ">= v25.10.0"
          remediation: B200 needs gpu-operator v25.10.0 or later.
