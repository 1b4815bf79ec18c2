# For every cloud. A cloud's own file is layered over this one.
cdi:
  enabled: true
daemonsets:
  tolerations: &gpu-taint
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
node-feature-discovery:
  worker:
    tolerations: *gpu-taint
devicePlugin:
  env:
    # When true, GPU pods get every uverbs device, which clashes with the fabric's own device plugin.
    - {name: MOFED_ENABLED, value: "false"}
# It turns MOFED back on.
gds:
  enabled: false
# It adds a module build and does nothing for large messages.
gdrcopy:
  enabled: false
# Pools hand out whole GPUs.
migManager:
  enabled: false
