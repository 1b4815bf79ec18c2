"""The script that makes the users, and the login pod's sshd settings, with real useradd and sshd in a sandbox."""

import os
import shutil
import subprocess

import pytest

from tests.aws_mocks import eks_stack
from tests.racks.stacks import values_of
from tests.slurm.test_declared import SLURM
from tests.support import write_files

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("/usr/sbin/sshd"), reason="it needs root and sshd"
)

# It runs in namespaces of its own, under a new root whose /etc is a copy. So nothing reaches this machine's accounts.
SANDBOX = r"""
PATH=/usr/sbin:/usr/bin:/sbin:/bin
ip link set lo up
mkdir root && mount -t tmpfs -o mode=755 none root && cd root
mkdir -p usr dev proc run/sshd var/log var/mail shared tmp && cp -a /etc . && cp -r ../pod pod
for name in bin sbin lib lib64; do ln -s usr/$name $name; done
mount --rbind /usr usr && mount --rbind /dev dev && mount -t proc none proc
exec chroot . bash -e /pod/story
"""
STORY = r"""
cd /pod
soon() { for _ in $(seq 300); do "$@" && return; sleep 0.1; done; return 1; }
as() { ssh -q -F none -i "$2" -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null \
  "$1@127.0.0.1" "${3:-true}"; }
chmod 600 key-*
cp -r one /etc/gpuyard
GPUYARD_PAUSE=0.1 bash /etc/gpuyard/sync_users.sh /etc/gpuyard >&2 &
/usr/sbin/sshd -f sshd_config -h /pod/key-host
soon as first key-first
as first key-first 'echo "$(id -u) $PWD $(stat -c %a .)"; echo kept >notes'
as first key-second || echo "another key is refused"

rm /etc/gpuyard/first.keys && cp two/* /etc/gpuyard
soon as second key-second
as second key-second 'cat ../first/notes 2>/dev/null || echo "another home is closed"'
as first key-first || echo "a removed user is refused"
cat /shared/home/first/notes

mkdir -p -m 777 /var/lib/enroot
SLURM_JOB_UID=2002 bash prolog
as second key-second 'mkdir /var/lib/enroot/2001 2>/dev/null || stat -c "scratch %u %a" /var/lib/enroot/*'
"""


def test_a_user_logs_in_to_a_home_on_shared_and_a_removed_user_keeps_their_files(tmp_path):
    pod = write_files(tmp_path / "pod", {"story": STORY})
    for name in ("first", "second", "host"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", pod / f"key-{name}"], check=True)
    for folder, name, uid in (("one", "first", 2001), ("two", "second", 2002)):
        key = (pod / f"key-{name}.pub").read_text().replace("\n", "\r\n")
        program = eks_stack(SLURM | {"slurm.users": {name: {"uid": uid, "sshKey": key}}})
        write_files(pod / folder, program.one("ConfigMap").inputs["data"])
    # Without the line that would set this machine's kernel.
    (prolog,) = values_of(program, "slurm")["prologScripts"].values()
    write_files(pod, {"prolog": prolog.replace("/proc/sys/", "/nowhere/")})
    settings = program.one("LoginSet").inputs["spec"]["extraSshdConfig"]
    write_files(pod, {"sshd_config": f"ListenAddress 127.0.0.1\nUsePAM yes\n{settings}"})

    command = ["unshare", "--mount", "--net", "--pid", "--fork", "--kill-child", "sh", "-ec", SANDBOX]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.stdout.splitlines() == [
        "2001 /shared/home/first 700",
        "another key is refused",
        "another home is closed",
        "a removed user is refused",
        "kept",
        "scratch 2002 700",
    ], done.stderr
