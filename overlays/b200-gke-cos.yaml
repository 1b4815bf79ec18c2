# a4-highgpu-8g, whose RoCE adapters NCCL reaches through Google's gIB plugin.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: b200-gke-cos
spec:
  base: gke-cos
  criteria: {service: gke, accelerator: b200, os: cos}
  componentRefs:
    - name: gib
      namespace: kube-system
      manifestFiles: [components/gib/manifests/installer.yaml]
      expectedResources:
        - {kind: DaemonSet, name: gib-installer, namespace: kube-system}
