fullnameOverride: aws-efa-k8s-device-plugin
# The chart tolerates no GPU taint by default, and Helm reports success for a DaemonSet that runs nowhere.
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
