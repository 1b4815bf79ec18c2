"""The watch's loop. A glance at each pool is never held up, so tests and repairs run in a thread beside it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NoReturn

from gpuyard.errors import GpuyardError, InputError
from gpuyard.kube.client import Kube
from gpuyard.kube.lease import LeaseTaken
from gpuyard.repair.planning import Limits
from gpuyard.validation.health import read_health
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Verdict
from gpuyard.validation.nodes.status import pool_nodes
from gpuyard.validation.records.config_maps import read_records, record_key
from gpuyard.validation.test_pods.log_files import LOG_FOLDER
from gpuyard.watch.glance import PoolView
from gpuyard.watch.look import look
from gpuyard.watch.notices import Notice, Teller


@dataclass
class Watch:
    specs: list[GateSpec]
    """The pools that were known when the watch began."""
    also_covers: Callable[[GateSpec], bool]
    """Whether a pool that is recorded later belongs to this watch."""
    limits: Limits | None
    """None if nothing is to be rebooted or replaced."""
    teller: Teller
    progress: Callable[[str, str], None]
    interval: int = 30
    log_folder: Path = LOG_FOLDER
    after_round: Callable[[], None] = lambda: None
    """Called once every pool has had its glance."""
    views: dict[str, PoolView] = field(default_factory=dict)
    """By pool, what the last glance saw."""
    _workers: dict[str, threading.Thread] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.limits and (taken := [spec.pool for spec in self.specs if spec.repairs_itself]):
            raise InputError(
                f"--repair: pool {taken[0]} has autoRepair, and two repairers could each take a node. "
                f"Leave out --repair, or remove pools.{taken[0]}.autoRepair and run `pulumi up`."
            )

    def once(self, kube: Kube) -> dict[str, Verdict]:
        specs = self._pools(kube) or self.specs
        self.teller.post_unsent(kube)
        for spec in (spec for spec in specs if spec.nodes):
            self._glance(kube, spec)
            self._look(kube, spec)
        return {spec.pool: read_health(kube, spec).verdict for spec in specs}

    def forever(self, connect: Callable[[], Kube]) -> NoReturn:
        while True:
            began = time.monotonic()
            with self._outlasting("the cluster"):
                self.one_round(connect())  # Connecting afresh renews a token that the server has stopped accepting.
            time.sleep(max(self.interval / 10, self.interval - (time.monotonic() - began)))

    def one_round(self, kube: Kube) -> None:
        specs, seen = self._pools(kube), 0
        self.views = {spec.pool: self.views[spec.pool] for spec in specs if spec.pool in self.views}
        self.teller.post_unsent(kube)
        for spec in specs:
            with self._outlasting(spec.pool):
                worker = self._workers.get(spec.pool)
                if self._glance(kube, spec) and not (worker and worker.is_alive()):
                    self._workers[spec.pool] = threading.Thread(target=self._work, args=(kube, spec), daemon=True)
                    self._workers[spec.pool].start()
                seen += 1
        if seen == len(specs):
            self.after_round()

    @property
    def is_working(self) -> bool:
        return any(worker.is_alive() for worker in self._workers.values())

    def _glance(self, kube: Kube, spec: GateSpec) -> bool:
        """Returns whether the pool needs a look."""
        view = self.views.setdefault(spec.pool, PoolView())
        for notice in view.glance(kube, spec, self.interval, partial(self.progress, spec.pool)):
            self.teller.tell(kube, notice)
        return view.needs_look

    def _work(self, kube: Kube, spec: GateSpec) -> None:
        view = self.views.get(spec.pool, PoolView())
        with self._outlasting(spec.pool):
            try:
                self._look(kube, spec)
            except LeaseTaken:  # An update, a roll or a repair is at work, and the next glance comes back to it.
                return
            except Exception:
                view.is_look_failing = True
                raise
            view.is_look_failing = False

    def _look(self, kube: Kube, spec: GateSpec) -> None:
        told: list[Notice] = []
        for notice in look(kube, spec, self.limits, partial(self.progress, spec.pool), self.log_folder):
            self.teller.tell(kube, notice)
            told.append(notice)
        self.views[spec.pool].is_repair_stopped = any(notice.kind == "RepairStopped" for notice in told)

    @contextmanager
    def _outlasting(self, subject: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Whatever went wrong, a watch that has died protects nothing.
            said = str(error) if isinstance(error, GpuyardError) else f"{type(error).__name__}: {error}."
            self.progress("warning", f"{subject}: {said} Looking again in {self.interval} s.")

    def _pools(self, kube: Kube) -> list[GateSpec]:
        """As the cluster has them now, since an update may have added, resized or removed a pool."""
        records = read_records(kube)
        known = {record_key(records, spec): spec for spec in self.specs}
        # Attached nodes outlive a destroy, which deletes their record, and must then be left alone.
        unrecorded = [
            spec for key, spec in known.items() if key not in records and spec.quarantines and pool_nodes(kube, spec)
        ]
        return [
            *unrecorded,
            *(record.spec for key, record in records.items() if key in known or self.also_covers(record.spec)),
        ]
