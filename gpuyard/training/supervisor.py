"""Keep a command going on every node of a job, and start them all again together when one ends badly.

Kubernetes and torchrun both count a rank that lost its peer as a failure of its own. Here each node reports to the
first, which asks after a failure whether every node is still there: if so the script crashed, and if not it is free.

This file is the pod's command, run by the user's image: Python 3.9, and only the standard library.
"""

from __future__ import annotations

import ctypes
import json
import os
import signal
import socket
import socketserver
import subprocess
import sys
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

GAVE_UP = 86
"""The exit code once the script has crashed too often."""
_BEAT, _SILENCE = 1.0, 60.0
# torchrun gives its workers 30 seconds.
_STOP_SECONDS = 120
LAST_MESSAGE = Path("/dev/termination-log")
_ADOPT_ORPHANS = 36  # PR_SET_CHILD_SUBREAPER
_WAITING = "Waiting for every node."


def say(text: str) -> None:
    print(f"gpuyard: {text}", file=sys.stderr, flush=True)


class Referee:
    """The first node's view of the job. A run is one start of the command on every node."""

    def __init__(self, nodes: int, restarts: int) -> None:
        self.nodes, self.restarts = nodes, restarts
        self.order: dict[str, Any] = {"run": None, "crashes": 0, "exit": None, "why": _WAITING}
        self.told: set[int] = set()
        self._reports: dict[int, dict[str, Any]] = {}
        self._roster: dict[int, str] = {}
        self._failure: tuple[float, int] | None = None
        self._unjudged, self._judged_at = 0, 0.0

    def hear(self, report: dict[str, Any], now: float) -> dict[str, Any]:
        self._reports[report["rank"]] = {**report, "at": now}
        # The others remember the count if this node is the one that was replaced.
        self.order["crashes"] = max(self.order["crashes"], report["crashes"])
        self._unjudged += 1
        # A judgement reads every node's report, so a large job gets about 16 of them in a beat.
        if self.order["exit"] is None and (self._unjudged >= self.nodes // 16 or now - self._judged_at >= _BEAT):
            self._unjudged, self._judged_at = 0, now
            here = {rank: last for rank, last in self._reports.items() if now - last["at"] < _SILENCE}
            (self._judge if self._roster else self._gather)(here, now)
        if self.order["exit"] is not None:
            self.told.add(report["rank"])
        return dict(self.order)

    def _gather(self, here: dict[int, dict[str, Any]], now: float) -> None:
        idle = {rank: last["pod"] for rank, last in here.items() if not last["run"] and now - last["at"] < 5 * _BEAT}
        if len(idle) == self.nodes:
            self._roster, self._failure = idle, None
            used = f"{self.order['crashes']} of {self.restarts} restarts used"
            self.order.update(run=uuid.uuid4().hex, why=f"Every node is here. Starting, with {used}.")

    def _judge(self, here: dict[int, dict[str, Any]], now: float) -> None:
        lost = [rank for rank, pod in self._roster.items() if here.get(rank, {}).get("pod") != pod]
        codes = {rank: last["code"] for rank, last in here.items() if last["run"] == self.order["run"]}
        failed = [rank for rank, code in codes.items() if code]
        if lost:
            self._roster = {}
            self.order.update(run=None, why=f"Node {lost[0]} was lost, which uses no restart. Waiting for every node.")
        elif self._failure:
            since, rank = self._failure
            if all(last["at"] > since + _BEAT for last in here.values()):
                self._roster = {}
                self.order["crashes"] += 1
                self.order["why"] = f"The script crashed, first seen on node {rank}."
                if self.order["crashes"] > self.restarts:
                    self.order.update(exit=GAVE_UP, why=f"{self.order['why']} No restart is left.")
        elif failed:
            self._failure = now, failed[0]
            self.order.update(
                run=None, why=f"The command failed on node {failed[0]}. Checking that every node is here."
            )
            self.order["code"] = codes[failed[0]]
        elif list(codes.values()) == [0] * self.nodes:
            self.order.update(exit=0, why="Every node has finished.")


def serve(address: tuple[str, int], referee: Referee) -> None:
    lock = threading.Lock()

    class Handler(socketserver.StreamRequestHandler):
        timeout = _SILENCE

        def handle(self) -> None:
            try:
                for line in self.rfile:
                    report = json.loads(line)
                    with lock:
                        self.wfile.write(json.dumps(referee.hear(report, time.monotonic())).encode() + b"\n")
            except (OSError, ValueError):
                pass

    class Server(socketserver.ThreadingTCPServer):
        allow_reuse_address = daemon_threads = True
        request_queue_size = 4096

    while True:
        try:
            Server(address, Handler).serve_forever()
        except OSError:  # DNS does not name this pod yet.
            time.sleep(_BEAT)


class Line:
    """To the first node. It is kept open, so that trouble with DNS cannot stop a run."""

    def __init__(self, address: tuple[str, int]) -> None:
        self._address = address
        self._stream: Any = None

    def ask(self, report: dict[str, Any]) -> dict[str, Any] | None:
        try:
            self._stream = self._stream or socket.create_connection(self._address, 10).makefile("rwb")
            self._stream.write(json.dumps(report).encode() + b"\n")
            self._stream.flush()
            return json.loads(self._stream.readline())
        except (OSError, ValueError):
            self._stream = None
            return None


def signal_all(child: subprocess.Popen, number: int) -> bool:
    """Signal the command and what it started, such as a shell's torchrun. False once all of them have ended."""
    with suppress(ChildProcessError):  # An orphan that has ended stays in the group until it is waited for.
        while child.poll() is not None and os.waitpid(-child.pid, os.WNOHANG)[0]:
            pass
    with suppress(ProcessLookupError):
        os.killpg(child.pid, number)
        return True
    return False


def follow(line: Line, rank: int, command: list[str]) -> int:
    """Run the command whenever the first node says so. Gives the pod's exit code."""
    report: dict[str, Any] = {"rank": rank, "pod": uuid.uuid4().hex, "run": None, "crashes": 0}
    child, stopping, heard, said = None, None, time.monotonic(), ""
    order: dict[str, Any] = {"run": None, "exit": None, "why": _WAITING}
    try:
        while order["exit"] is None:
            if order["run"] and not child:
                # Through env, a command that does not exist is a crash like any other.
                child, report["run"] = subprocess.Popen(["env", *command], start_new_session=True), order["run"]
            elif child and (stopping or order["run"] != report["run"]):
                if not signal_all(child, 0):
                    child = stopping = report["run"] = None
                elif not stopping:
                    stopping = time.monotonic()
                    signal_all(child, signal.SIGTERM)
                elif time.monotonic() - stopping > _STOP_SECONDS:
                    sys.exit("gpuyard: the command did not stop. Ending the pod, to free its GPUs.")
            time.sleep(_BEAT)
            if answer := line.ask({**report, "code": child.poll() if child else None}):
                order, heard, report["crashes"] = answer, time.monotonic(), answer["crashes"]
            elif time.monotonic() - heard > _SILENCE:
                report["pod"] = uuid.uuid4().hex  # Should node 0 answer after all, it must see that this one left.
                order.update(run=None, why="Node 0 does not answer, which uses no restart. Waiting for every node.")
            if order["why"] != said:
                say(said := order["why"])
        if order["exit"] and LAST_MESSAGE.exists():
            with suppress(OSError):
                LAST_MESSAGE.write_text(str(order["code"] if order["code"] > 0 else 128 - order["code"]))
        return order["exit"]
    finally:
        if child and signal_all(child, signal.SIGTERM):
            child.wait(_STOP_SECONDS / 3)


def main() -> None:
    restarts, *command = sys.argv[1:]
    nodes, rank, port = (int(os.environ[f"PET_{name}"]) for name in ("NNODES", "NODE_RANK", "MASTER_PORT"))
    address, referee = (os.environ["PET_MASTER_ADDR"], port + 1), Referee(nodes, int(restarts))
    with suppress(AttributeError):  # Only Linux has it.
        ctypes.CDLL(None).prctl(_ADOPT_ORPHANS, 1, 0, 0, 0)
    # An evicted pod falls silent before its ranks stop, so that it counts as lost.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    if rank == 0:
        threading.Thread(target=serve, args=(address, referee), daemon=True).start()
    code = follow(Line(address), rank, command)
    deadline = time.monotonic() + _SILENCE
    while rank == 0 and len(referee.told) < nodes and time.monotonic() < deadline:
        time.sleep(_BEAT)
    time.sleep(_BEAT)  # For the last answer to leave.
    sys.exit(code)


if __name__ == "__main__":
    main()
