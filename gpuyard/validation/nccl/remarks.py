"""Read the lines around an nccl-tests table: NCCL's debug output, and errors."""

import re

from gpuyard.validation.nccl.run import Evidence
from gpuyard.validation.nccl.signatures import signatures_in

_HOST = re.compile(r"([\w.-]{1,253}):\d+:\d+ \[")
_ADAPTERS = re.compile(r"found ([0-9]{1,4}) nics")
_NCCL_VERSION = re.compile(r"NCCL version ([\w.+]{1,40})")
_CLIQUE = re.compile(r"MNNVL 1 cliqueId [0-9a-f]{1,16} cliqueSize ([0-9]{1,6})")
_NETWORKS = {
    "socket": re.compile(r"Using network Socket|via NET/Socket|Selected [Pp]rovider is (tcp|sockets)"),
    "ib": re.compile(r"(Using network |via NET/)(g?IB|NCCL RDMA Plugin)"),
    "efa": re.compile(r"Selected [Pp]rovider is efa\b"),
}
_LONGEST_QUOTE = 400


def read_remark(line: str, evidence: Evidence) -> None:
    quote = line.strip()[:_LONGEST_QUOTE]
    if "NET/" in line or "Using network" in line or "Selected " in line:
        evidence.networks.update(name for name, pattern in _NETWORKS.items() if pattern.search(line))
        if "via NET/" in line and "Socket" not in line:
            host = _HOST.search(line)
            evidence.channels.setdefault((host[1] if host else "", "GDRDMA" in line), quote)
        elif adapters := _ADAPTERS.search(line):
            evidence.add(Evidence(adapters=int(adapters[1])))
    elif version := _NCCL_VERSION.search(line):
        evidence.nccl_version = version[1]
    elif clique := _CLIQUE.search(line):
        evidence.clique_sizes.add(int(clique[1]))
    known = signatures_in(line)
    if not known and (start := line.find("NCCL WARN")) >= 0:
        evidence.add(Evidence(warnings=(line[start:].strip()[:_LONGEST_QUOTE],)))
    for signature in known:
        evidence.signatures.setdefault(signature.code, quote)
        evidence.explained.update(signature.explains)
