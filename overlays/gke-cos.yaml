# GKE on Container-Optimized OS, the only image with RDMA. GKE owns the driver and the device plugin.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: gke-cos
spec:
  criteria: {service: gke, os: cos}
  constraints:
    - {name: OS.release.ID, value: cos}
  componentRefs:
    - name: gpu-operator
      valuesFile: components/gpu-operator/values-gke-cos.yaml
      preManifestFiles: [components/gpu-operator/manifests/critical-pods-quota.yaml]
