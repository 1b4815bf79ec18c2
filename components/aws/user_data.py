"""Render the user data of GPU nodes. Any change to the result restarts every node."""

import ipaddress
import shlex
from collections.abc import Mapping
from pathlib import Path

from gpuyard.labels import GPU_RESOURCE

EFA_INSTALLER = "1.52.0"

# EKS merges in the cluster's details, since it chooses the image.
AMAZON_LINUX = """\
MIME-Version: 1.0
Content-Type: multipart/mixed; boundary="GPUYARD"

--GPUYARD
Content-Type: application/node.eks.aws

---
apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  instance:
    localStorage:
      strategy: RAID0

--GPUYARD--
"""


def ubuntu(cluster: str, service_cidr: str, labels: Mapping[str, str], efa_devices: int) -> str:
    variables = {
        "cluster": cluster,
        "dns_address": str(ipaddress.ip_network(service_cidr)[10]),
        "node_labels": ",".join(f"{key}={value}" for key, value in labels.items()),
        "node_taint": f"{GPU_RESOURCE}=true:NoSchedule",
        "efa_devices": str(efa_devices),
        "efa_installer": EFA_INSTALLER,
    }
    assignments = "".join(f"{name}={shlex.quote(value)}\n" for name, value in variables.items())
    # Comments are left out, so that rewording one restarts nothing.
    lines = Path(__file__).with_name("ubuntu_node.sh").read_text(encoding="utf-8").splitlines(keepends=True)
    return f"#!/bin/bash\n{assignments}\n" + "".join(line for line in lines if not line.startswith("#"))
