"""The commands that a stack needs on this machine."""

import re
import shutil
import subprocess
from collections.abc import Iterator

from gpuyard.stacks.contract.doctor import Result


def check_tool(name: str, flag: str, remedy: str) -> Iterator[Result]:
    """Check that the tool is on PATH and runs. `flag` makes the tool print its version."""
    if not shutil.which(name):
        yield "problem", f"{name} is not on PATH.", remedy
        return
    done = subprocess.run([name, flag], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    said = next(iter((done.stdout or done.stderr).splitlines()), "")
    if done.returncode:
        yield "problem", f"{name} {flag} failed: {said}", remedy
    elif name == "pulumi" and (minor := re.match(r"v3\.(\d+)\.", said)) and int(minor[1]) < 131:
        yield "warning", f"{said} can corrupt a stack's state after an interrupted replacement.", "Use 3.131 or later."
    else:
        yield "ok", said, ""
