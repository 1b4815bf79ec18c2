"""Carry out a pool's roll. Each move is chosen from what the cloud and the cluster show, so any machine can go on."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gpuyard.errors import some
from gpuyard.kube.client import Kube, Object, qualified_name
from gpuyard.kube.lease import LEASE_SECONDS, LeaseTaken
from gpuyard.kube.node_users import current_pods
from gpuyard.repair.drain import drain, may_evict, must_go
from gpuyard.repair.leaving import is_replica, jobs_after_cordon, work_on
from gpuyard.repair.node_actions import node_actions_for
from gpuyard.repair.repairer import turn_to_repair
from gpuyard.repair.retesting import idle_nodes, run_on_nodes
from gpuyard.repair.slurm_nodes import give_workers
from gpuyard.repair.waiting import REPLACE_SECONDS
from gpuyard.roll.node_groups import MovesNodes
from gpuyard.roll.planning import Move, Situation, next_move
from gpuyard.validation import gate
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.nodes.quarantine import marks_of, set_mark
from gpuyard.validation.nodes.status import instance_of
from gpuyard.validation.reconcile import reconcile
from gpuyard.validation.reports.text import explain
from gpuyard.validation.stages.context import Progress
from gpuyard.validation.stages.run_stages import new_run
from gpuyard.validation.test_pods.log_files import LOG_FOLDER


@dataclass(frozen=True)
class Pace:
    batch: int = 1
    evict: bool = False


class Roller:
    def __init__(
        self,
        kube: Kube,
        spec: GateSpec,
        pace: Pace,
        say: Progress,
        confirm: Callable[[], None] = lambda: None,
        log_folder: Path = LOG_FOLDER,
    ) -> None:
        """`confirm` is called before each change, and raises if the stack no longer wants this roll."""
        cloud = node_actions_for(kube, spec)
        assert spec.roll
        assert isinstance(cloud, MovesNodes)
        self._kube, self._spec, self._roll, self._cloud, self._pace = kube, spec, spec.roll, cloud, pace
        self._say, self._confirm, self._folder = say, confirm, log_folder
        self._last, self._since = Move("close"), time.monotonic()

    def advance(self) -> Move:
        """Move every node that is idle now. Returns why that ended: `close`, `stop` or `await-people`."""
        while True:
            move = self._next_move()[1]
            if move.kind in ("test", "grow", "lower", "take"):
                move = self._act()
            if move != self._last and move.kind.startswith("await"):
                self._say(move.why)
            is_repeated, self._since = move == self._last, self._since if move == self._last else time.monotonic()
            self._last, waited = move, time.monotonic() - self._since
            if move.kind in ("close", "stop", "await-people"):
                return move
            if waited > REPLACE_SECONDS:
                return Move(
                    "stop", f"No progress in {REPLACE_SECONDS // 60} minutes, while {move.why or 'terminating'}."
                )
            if is_repeated:
                time.sleep(min(15, max(0.3, waited / 50)))

    def _next_move(self) -> tuple[Situation, Move]:
        cloud, roll = self._cloud, self._roll
        old, new = cloud.node_group(roll.source), cloud.node_group(roll.target)
        health = reconcile(self._kube, self._spec)
        give_workers(self._kube, health)
        pods = current_pods(self._kube)
        occupied = {pod["spec"].get("nodeName") for pod in pods if must_go(pod)}
        for instance in {*old.leaving} - {
            instance_of(node) for name, node in health.objects.items() if name in occupied
        }:
            cloud.hasten(roll.source, instance)
        work = work_on(pods, health.objects, self._spec.operator_namespace, qualified_name)
        going = {name for name, node in health.objects.items() if roll.is_old(node) and name not in work}
        for pod in (pod for pod in pods if pod["spec"].get("nodeName") in going and is_replica(pod)):
            if not (self._pace.evict or may_evict(self._kube, pod)):
                work.setdefault(pod["spec"]["nodeName"], []).append(qualified_name(pod))
        situation = Situation(roll, health, old, new, cloud.capacity(), work)
        return situation, next_move(situation, self._pace.batch, evict=self._pace.evict)

    def _act(self) -> Move:
        """Choose again with the pool's turn, since a repair or another roll may have been at work."""
        try:
            with turn_to_repair(self._kube, self._spec, self._say):
                self._confirm()
                situation, move = self._next_move()
                if move.why and move != self._last and move.kind in ("test", "grow", "lower", "take"):
                    self._say(move.why)
                match move.kind:
                    case "test":
                        return self._test(situation, move)
                    case "grow":
                        self._cloud.grow(self._roll.target, move.size, self._spec.nodes)
                    case "lower":
                        self._cloud.lower(self._roll.source, move.size)
                    case "take":
                        self._take(situation, move)
                return move
        except LeaseTaken as error:
            return Move("await-people", f"waiting for its turn. {error}")

    def _test(self, situation: Situation, move: Move) -> Move:
        kube, health = self._kube, situation.health
        idle = idle_nodes(kube, health, evict_workers_from=move.nodes)
        if not (chosen := [name for name in move.nodes if name in idle]):
            return Move("await-people", f"waiting for the GPUs of {some(move.nodes)}, to test them")
        verdict = run_on_nodes(kube, health, chosen, idle, self._say, self._folder)
        said = " ".join(map(explain, verdict.reasons))
        if verdict.status not in ("passed", "failed"):
            return Move("await-cloud", f"waiting to test {some(chosen)}. {said}")
        after = reconcile(kube, self._spec)
        unproven = [name for name in chosen if name in after.nodes and not after.nodes[name].has_passed]
        # Once a suspect is known, the next move either stops at it or tests the others without it.
        if unproven and not set(after.verdict.suspects) - set(health.verdict.suspects):
            earlier = "It failed earlier beside other nodes, and only a test with all of those clears it."
            return Move("stop", f"The new node {some(unproven)} did not pass. {said or earlier}")
        return move

    def _take(self, situation: Situation, move: Move) -> None:
        kube, spec, objects = self._kube, self._spec, situation.health.objects
        self._cloud.require_launches(self._roll.target)
        names = situation.nodes_in(situation.old)
        # With the gate's turn, nobody's test is running on a node, or can lift its cordon.
        with gate.turn_at(kube, new_run(spec), self._say, LEASE_SECONDS + 2):
            for name in sorted(names.values(), key=lambda name: name in move.nodes):
                set_mark(kube, objects[name], "roll", is_set=name in move.nodes)
            going = {names[instance]: objects[names[instance]] for instance in move.instances if instance in names}
            if going and not self._pace.evict:
                jobs_after_cordon(kube, going, spec.operator_namespace)
            for instance in move.instances:
                if instance not in names or self._is_emptied(names[instance]):
                    self._say(f"terminating {names.get(instance, instance)}")
                    self._cloud.remove(self._roll.source, instance)

    def _is_emptied(self, name: str) -> bool:
        """Evict the pods that run no job. False if a job has arrived, or somebody has lifted the cordon."""
        if (found := self._if_free(name)) and found[1]:
            self._say(f"evicting {some(sorted(found[1]))} from {name}")
            drain(self._kube, *found)
            self._confirm()
            found = self._if_free(name)
        return found is not None

    def _if_free(self, name: str) -> tuple[Object, set[str]] | None:
        """The node and the pods to evict from it, if the node may go."""
        node = self._kube.get(f"/api/v1/nodes/{name}")
        if not (node and node["spec"].get("unschedulable") and "roll" in marks_of(node)):
            return None
        pods = self._kube.items("/api/v1/pods", fieldSelector=f"spec.nodeName={name}")
        if work_on(pods, {name: node}, self._spec.operator_namespace) and not self._pace.evict:
            return None
        return node, {qualified_name(pod) for pod in pods if must_go(pod)}
