"""The names of EKS add-ons that gpuyard installs."""

MONITORING_AGENT = "eks-node-monitoring-agent"
LUSTRE_DRIVER, MOUNTPOINT_DRIVER = "aws-fsx-csi-driver", "aws-mountpoint-s3-csi-driver"
