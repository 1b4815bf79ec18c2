"""Judge a node by what Kubernetes and nvidia-smi report, and quarantine a bad node."""
