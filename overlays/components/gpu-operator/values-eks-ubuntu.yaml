driver:
  enabled: true
  # The R580 build in NVIDIA's support matrix for this chart, whose default is R595.
  version: "580.173.02"
  # Blackwell and dma-buf both need the open modules.
  kernelModuleType: open
  # EFA uses dma-buf. With RDMA on, the driver pod sees B200's Mellanox devices and waits for a MOFED that never comes.
  rdma:
    enabled: false
  # Set the name to "" to load the module without parameters.
  kernelModuleConfig:
    name: kernel-module-params
toolkit:
  enabled: true
  env:
    # Otherwise the toolkit writes a drop-in in containerd's newest format, which stops containerd 2.3 on these images.
    - {name: RUNTIME_CONFIG_SOURCE, value: file}
