driver:
  enabled: false
# GKE's own plugin advertises nvidia.com/gpu.
devicePlugin:
  enabled: false
hostPaths:
  driverInstallDir: /home/kubernetes/bin/nvidia
# The operator's validator fails without the toolkit.
toolkit:
  enabled: true
  installDir: /home/kubernetes/bin/nvidia
  env:
    # Otherwise the toolkit rewrites containerd's config and GKE's CNI plugin is lost.
    - {name: RUNTIME_CONFIG_SOURCE, value: file}
dcgmExporter:
  env:
    # GKE's plugin names GPUs nvidia0 and so on. Matched by UUID, no series would get its pod.
    - {name: DCGM_EXPORTER_KUBERNETES_GPU_ID_TYPE, value: device-name}
