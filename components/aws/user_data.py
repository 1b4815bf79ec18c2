"""Render the user data of GPU nodes. Any change to the result restarts every node."""

import base64
import ipaddress
import json
import shlex
from collections.abc import Mapping, Sequence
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


# EC2 allows 16 KB of user data. Ours takes up to 4, and the user's script grows by a third.
_MAX_SCRIPT_BYTES = 8000
_OWN_SCRIPT = "/var/lib/gpuyard-boot-script"


def boot_script_problem(text: str) -> tuple[str, str] | None:
    """What is wrong with a user's script, and the remedy."""
    if not text.startswith("#!"):
        return "the script names no interpreter.", "Start it with a line such as #!/bin/bash."
    if "\r" in text.partition("\n")[0]:
        return "the script has Windows line ends.", "Save it with Unix ones."
    if len(text.encode()) > _MAX_SCRIPT_BYTES:
        return f"the script is over {_MAX_SCRIPT_BYTES} bytes.", "Keep it short, and have it download the rest."
    return None


def _running(script: str | None) -> str:
    """Shell lines that run the user's script. It travels as base64, so neither MIME nor the shell interprets it."""
    if script is None:
        return ""
    encoded, file = base64.b64encode(script.encode()).decode(), f'"${{GPUYARD_ROOT:-}}{_OWN_SCRIPT}"'
    return f"echo {encoded} | base64 -d >{file}\nchmod 700 {file}\n{file}\n"


def amazon_linux(own_script: str | None = None, taints: Sequence[str] = ()) -> str:
    text = AMAZON_LINUX
    if taints:
        flags = json.dumps([f"--register-with-taints={','.join(taints)}"])
        text = text.replace("spec:\n", f"spec:\n  kubelet:\n    flags: {flags}\n")
    if own_script is None:
        return text
    part = f"--GPUYARD\nContent-Type: text/x-shellscript\n\n#!/bin/bash\nset -e\n{_running(own_script)}\n"
    return text.replace("--GPUYARD--", f"{part}--GPUYARD--")


def ubuntu(
    cluster: str,
    service_cidr: str,
    labels: Mapping[str, str],
    efa_devices: int,
    own_script: str | None = None,
    taints: Sequence[str] = (),
) -> str:
    variables = {
        "cluster": cluster,
        "dns_address": str(ipaddress.ip_network(service_cidr)[10]),
        "node_labels": ",".join(f"{key}={value}" for key, value in labels.items()),
        "node_taint": ",".join(taints) or f"{GPU_RESOURCE}=true:NoSchedule",
        "efa_devices": str(efa_devices),
        "efa_installer": EFA_INSTALLER,
    }
    assignments = "".join(f"{name}={shlex.quote(value)}\n" for name, value in variables.items())
    # Comments are left out, so that rewording one restarts nothing.
    lines = Path(__file__).with_name("ubuntu_node.sh").read_text(encoding="utf-8").splitlines(keepends=True)
    ours, joining, flags = "".join(line for line in lines if not line.startswith("#")).rpartition('"$root/etc/eks/')
    return f"#!/bin/bash\n{assignments}\n{ours}{_running(own_script)}{joining}{flags}"
