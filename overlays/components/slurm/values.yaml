configFiles:
  gres.conf: |
    AutoDetect=nvidia
  # Only the root. Each node's annotation gives its path from here, so new nodes need no reload.
  topology.yaml: |
    - topology: tree
      cluster_default: true
      tree:
        switches:
          - switch: root
            children: no-topology
          - switch: no-topology
controller:
  inplaceReconfigure: true
  # Slinky 1.2 sets neither. Without them Slurm manages no GPUs, and a restarted worker stays down.
  extraConfMap:
    GresTypes: gpu
    ReturnToService: "2"
  logfile: &logfile
    # The chart's tag is `latest`.
    image: {repository: docker.io/library/alpine, tag: "3.22"}
partitions:
  all:
    enabled: true
nodesetDefaults:
  slurmd:
    # It has no CUDA, libfabric or NCCL. With slurm.containers the stack takes its Pyxis build, and jobs bring those.
    image: {repository: ghcr.io/slinkyproject/slurmd, tag: 26.05-ubuntu26.04}
  logfile: *logfile
  # Its disruption budget would hold up the deletion of a pool that runs jobs.
  workloadDisruptionProtection: false
  # Otherwise Slurm keeps every replaced node, as down.
  pruneSlurmNodeRecords: NodeNotFound
