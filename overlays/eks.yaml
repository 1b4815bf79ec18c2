# EKS on the Amazon Linux 2023 NVIDIA image, with EFA.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: eks
spec:
  criteria: {service: eks}
  constraints:
    - {name: OS.release.ID, value: amzn}
  componentRefs:
    - name: gpu-operator
      valuesFile: components/gpu-operator/values-eks.yaml
    - name: aws-efa
      valuesFile: components/aws-efa/values.yaml
      expectedResources:
        - {kind: DaemonSet, name: aws-efa-k8s-device-plugin, namespace: kube-system}
  validation:
    deployment:
      constraints:
        - name: Deployment.aws-efa.version
          value: ">= v0.5.18"
          remediation: Older charts skip p6-b200, or count its two NVSwitch management devices as EFA.
