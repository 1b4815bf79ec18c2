# network-operator brings Node Feature Discovery.
nfd:
  enabled: false
driver:
  enabled: true
  version: "580.173.02"
  kernelModuleType: open
  # InfiniBand here does use OFED, which network-operator installs.
  rdma:
    enabled: true
toolkit:
  enabled: true
  env:
    # Otherwise the toolkit writes a drop-in in containerd's newest format, which stops containerd 2.3 on these images.
    - {name: RUNTIME_CONFIG_SOURCE, value: file}
