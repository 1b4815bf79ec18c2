"""The names of EKS add-ons that gpuyard installs."""

MONITORING_AGENT = "eks-node-monitoring-agent"
