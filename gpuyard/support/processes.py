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
    """Reserve a loopback port on which nothing listens, until the block ends."""
    with socket.socket() as reservation:
        reservation.bind(("127.0.0.1", 0))
        yield reservation.getsockname()[1]


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(held_port()) for _ in range(count)]


@contextmanager
def server(
    command: Sequence[str | Path], log: Path, env: dict[str, str] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a server with scratch data. It is killed when the block ends, or by the kernel if this process dies."""
    prctl = ctypes.CDLL(None).prctl
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=log.parent,
            env=env or {},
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
    """Run a command. If the block ends while the command runs, kill the command and all its descendants."""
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
    """Become the parent of orphaned descendants, so that `kill_children` finds the plugins of a dead Pulumi engine."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def kill_children(pid: int) -> None:
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children():
            kill_tree(child.pid)


def shell_status(returncode: int) -> int:
    """The exit status as a shell reports it: 128 plus the signal's number, if a signal ended the process."""
    return returncode if returncode >= 0 else 128 - returncode
