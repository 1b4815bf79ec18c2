# Canonical's EKS image, where gpu-operator builds the driver.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: eks-ubuntu
spec:
  base: eks
  criteria: {service: eks, os: ubuntu}
  constraints:
    - {name: OS.release.ID, value: ubuntu}
    - {name: OS.release.VERSION_ID, value: "24.04"}
    - {name: OS.sysctl./proc/sys/kernel/osrelease, value: ">= 6.8"}
  componentRefs:
    - name: gpu-operator
      valuesFile: components/gpu-operator/values-eks-ubuntu.yaml
      preManifestFiles: [components/gpu-operator/manifests/kernel-module-params.yaml]
