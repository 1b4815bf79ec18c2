driver:
  enabled: false
toolkit:
  enabled: false
# OKE's own plugin advertises nvidia.com/gpu.
devicePlugin:
  enabled: false
