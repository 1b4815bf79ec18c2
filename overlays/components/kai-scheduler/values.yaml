admission:
  # With CDI, GPU pods need no runtime class.
  gpuPodRuntimeClassName: ""
# This hook ignores tolerations and can hold up an uninstall.
postCleanup:
  enabled: false
