# a4x-highgpu-4g. GKE taints its arm64 nodes, and NCCL reaches their adapters through the gIB plugin.
kind: RecipeMetadata
apiVersion: aicr.nvidia.com/v1alpha1
metadata:
  name: gb200-gke-cos
spec:
  base: gke-cos
  criteria: {service: gke, accelerator: gb200, os: cos}
  componentRefs:
    - name: gpu-operator
      overrides:
        daemonsets:
          tolerations: &taints
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            - {key: kubernetes.io/arch, operator: Exists, effect: NoSchedule}
        node-feature-discovery:
          worker:
            tolerations: *taints
    - name: dra-driver
      overrides: {nvidiaDriverRoot: /home/kubernetes/bin/nvidia}
      preManifestFiles: [components/gpu-operator/manifests/critical-pods-quota.yaml]
    - name: gib
      namespace: kube-system
      manifestFiles: [components/gib/manifests/installer-arm64.yaml]
      expectedResources:
        - {kind: DaemonSet, name: gib-installer-arm64, namespace: kube-system}
