# Where gpu-operator puts the driver. A cloud whose image has the driver gives its own path.
nvidiaDriverRoot: /run/nvidia/driver
resources:
  # The device plugin hands out the GPUs, and this driver only the IMEX channels.
  gpus:
    enabled: false
kubeletPlugin:
  # A node that is out of service needs the plugin, or it could never be tested.
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    - {key: kubernetes.io/arch, operator: Exists, effect: NoSchedule}
    - {key: gpuyard/untested, operator: Exists, effect: NoSchedule}
    - {key: gpuyard/quarantined, operator: Exists, effect: NoSchedule}
