driver:
  enabled: false
toolkit:
  enabled: false
# OKE's own plugin advertises nvidia.com/gpu.
devicePlugin:
  enabled: false
# With CDI on, the operator's pods ask CRI-O for the runtime `nvidia`, and there is no toolkit to add it.
cdi:
  enabled: false
