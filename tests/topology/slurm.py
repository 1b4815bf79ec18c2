"""A real slurmctld with no slurmd. It says where it would put a job, and runs none."""

import getpass
import os
import re
import shutil
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ClusterShell.NodeSet import expand

from gpuyard.support.processes import free_ports, server

INSTALLED = shutil.which("slurmctld", path=f"{os.environ['PATH']}:/usr/sbin")
# What .ci/unpack-slurm made. Only root can enter it.
UNPACKED = os.environ.get("GPUYARD_SLURM") if os.geteuid() == 0 else None

# Slurm listens at its host's name, and resolves no name on a host with only loopback. The pair of links leads nowhere.
_ISOLATE = """
PATH=/usr/sbin:/usr/bin:/sbin:/bin
hostname localhost
ip link set lo up
ip link add near type veth peer name far
ip address add 192.0.2.1/24 dev near
ip link set near up
mount --rbind /dev "$1/dev"
mount --rbind /proc "$1/proc"
mount --bind . "$1/etc/slurm"
exec chroot "$1" /usr/sbin/slurmctld -D -c
"""


class StoppedError(Exception):
    """slurmctld did not start. The message is its log."""


@dataclass
class Slurm:
    prefix: list[str]
    log: Path

    def run(self, *command):
        done = subprocess.run([*self.prefix, *command], capture_output=True, text=True, timeout=60)
        return done.stdout + done.stderr

    def place(self, *flags):
        """The nodes that a job would get, or none if Slurm has no place for it."""
        answer = self.run("sbatch", "--test-only", *flags, "--wrap", "true")
        if found := re.search(r"on nodes (\S+)", answer):
            return set(expand(found[1]))
        assert re.search(r"Requested (node|topology) configuration is not available", answer), answer
        return set()


@contextmanager
def slurm(folder, names, conf, root=None, worker_settings=""):
    """With these nodes and this topology.conf: the Slurm unpacked at `root`, or else the installed one."""
    folder.mkdir()
    home = "/etc/slurm" if root else folder
    plugin = "block" if "BlockName=" in conf else "tree"
    port, worker = free_ports(2)
    # Nothing is authenticated, so it must listen on loopback only.
    settings = f"""ClusterName=test SlurmctldHost=localhost(127.0.0.1) SlurmctldPort={port} SlurmdPort={worker}
        CommunicationParameters=NoCtldInAddrAny,NoInAddrAny SlurmUser={"root" if root else getpass.getuser()}
        AuthType=auth/none CredType=cred/none StateSaveLocation={home} SlurmctldPidFile={home}/pid SlurmdTimeout=0
        GresTypes=gpu MailProg=/bin/true
        SelectType=select/cons_tres {f"TopologyPlugin=topology/{plugin}" if conf else ""}""".split()
    settings += [
        f"NodeName={name} NodeAddr=127.0.0.1 Port={worker} State=IDLE {worker_settings}" for name in sorted(names)
    ]
    (folder / "slurm.conf").write_text("\n".join([*settings, "PartitionName=all Nodes=ALL Default=YES"]))
    (folder / "topology.conf").write_text(conf)
    if root:
        command = ["unshare", "--mount", "--net", "--uts", "sh", "-ec", _ISOLATE, "sh", Path(root).resolve()]
    else:
        command = [INSTALLED, "-D", "-c", "-f", folder / "slurm.conf"]

    with server(command, folder / "log") as process:
        deadline = time.monotonic() + 30
        while "Running as primary controller" not in (folder / "log").read_text():
            if process.poll() is not None or time.monotonic() > deadline:
                raise StoppedError((folder / "log").read_text())
            time.sleep(0.05)
        enter = ["nsenter", f"--target={process.pid}", "--mount", "--net", "--uts", "--root", "--wd"] if root else []
        yield Slurm(["env", f"SLURM_CONF={home}/slurm.conf", *enter], folder / "log")
