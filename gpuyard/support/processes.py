"""Child processes that never outlive the command that started them."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


@contextmanager
def held_port() -> Iterator[int]:
    """A loopback port that nothing listens on."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(held_port()) for _ in range(count)]


@contextmanager
def server(command: Sequence[str | Path], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Its data is scratch, so it is killed outright. The kernel does the same if this process is killed."""
    prctl = ctypes.CDLL(None).prctl
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=log.parent,
            env={},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL)),
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def command(arguments: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[str]]:
    """Ends with all that it started, if the block is left while it runs."""
    with subprocess.Popen(arguments, text=True, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                kill_tree(process.pid)


def kill_tree(pid: int) -> None:
    """Pulumi gives each plugin its own process group, so a signal to one group would miss them."""
    with suppress(OSError):
        os.kill(pid, signal.SIGSTOP)
    kill_children(pid)
    with suppress(OSError):
        os.kill(pid, signal.SIGKILL)


def adopt_orphans() -> None:
    """So that `kill_children` still finds the plugins of an engine that has died."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def kill_children(pid: int) -> None:
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children():
            kill_tree(child.pid)


def shell_status(returncode: int) -> int:
    """As a shell reports it: 128 plus the signal, for a process that one ended."""
    return returncode if returncode >= 0 else 128 - returncode
