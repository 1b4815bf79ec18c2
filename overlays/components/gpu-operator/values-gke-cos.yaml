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
