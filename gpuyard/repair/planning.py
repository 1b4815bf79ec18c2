"""Decide what to do about each suspect, and when to stop. Nothing here touches a cluster or a cloud."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

from gpuyard.errors import some
from gpuyard.kube.client import is_ready
from gpuyard.repair.journal import Repair
from gpuyard.repair.node_actions import Capacity
from gpuyard.support.timestamps import rfc3339
from gpuyard.validation.health import PoolHealth
from gpuyard.validation.model.verdict import Suspect, Verdict
from gpuyard.validation.reports.text import next_steps

_NOT_A_NODES_FAULT = ("common-fault", "inconclusive", "cross-switch")
_LAST_HOUR = timedelta(hours=1)


@dataclass(frozen=True)
class Limits:
    max_nodes: int = 1
    """A node that is rebooted and then replaced counts once."""
    evict: bool = False
    allow_unreserved: bool = False
    in_last_hour: bool = False


@dataclass(frozen=True)
class Situation:
    verdict: Verdict
    pool_size: int
    now: datetime
    capacity: Capacity | None
    """None on a cloud that has no node actions."""
    history: Sequence[Repair] = ()
    spent_on: Collection[str] = ()
    """The instances that count against the limit already."""
    gpu_work: Mapping[str, list[str]] | None = None
    """By node, the jobs that it runs."""
    untouchable: Mapping[str, str] = field(default_factory=dict)
    """By node, why it must be left alone whatever the flags say."""
    other_capacity: Mapping[str, Capacity] = field(default_factory=dict)
    """For the old nodes of a roll, which may be on another reservation."""


@dataclass
class RepairStep:
    suspect: Suspect
    action: Literal["reboot", "replace", "quarantine"]
    why: str
    """The evidence for a reboot or replacement. For a quarantine, why the node is not repaired."""
    done: bool = False


def untouchable_nodes(health: PoolHealth, work: Collection[str]) -> dict[str, str]:
    """By suspect, why the node must be left alone whatever the flags say. `work` names the busy nodes."""
    long_silent, is_shared, why = health.long_silent, health.is_silence_shared, {}
    for name in health.verdict.suspects:
        own = health.nodes[name]
        if own.set_aside:
            why[name] = own.set_aside
        elif not is_ready(own.node) and is_shared:
            why[name] = "Most of the pool's nodes are silent too, or have just been. Look at what they share."
        elif not is_ready(own.node) and name not in long_silent:
            why[name] = "It has been silent for less than ten minutes, and may only be restarting."
        elif own.seems_recovered and name in work:
            why[name] = "Its fault no longer shows. It will be tested once its job has ended."
    return why


def plan(situation: Situation, limits: Limits) -> list[RepairStep]:
    """A step for each suspect. Only the first reboot or replacement is certain: the pool is measured after each."""
    steps, spent = [], set(situation.spent_on)
    for suspect in situation.verdict.suspect_details:
        was_rebooted = any(_did_not_cure(repair, suspect, situation.now) for repair in situation.history)
        action = "reboot" if suspect.action == "reboot" and not was_rebooted else "replace"
        obstacle = _pointless(suspect, situation) or _forbidden(suspect, action, situation, limits)
        if not obstacle and len(spent | {suspect.instance_id}) > limits.max_nodes:
            obstacle = (
                f"The limit of {limits.max_nodes} node{'s' * (limits.max_nodes != 1)} is reached. Raise --max, or "
                "validation.repair."
            )
        if obstacle:
            steps.append(RepairStep(suspect, "quarantine", obstacle))
            continue
        spent.add(suspect.instance_id)
        came_back = "A reboot did not cure it: " if was_rebooted and suspect.action == "reboot" else ""
        steps.append(RepairStep(suspect, action, came_back + suspect.evidence))
    return steps


def _did_not_cure(repair: Repair, suspect: Suspect, now: datetime) -> bool:
    """Whether `repair` rebooted this instance: within a month for the same fault, or within a day for any fault."""
    days = 30 if set(repair.codes) & set(suspect.codes) else 1
    is_recent = now - repair.started_at < timedelta(days=days)
    return is_recent and (repair.instance_id, repair.action) == (suspect.instance_id, "reboot")


def _pointless(suspect: Suspect, situation: Situation) -> str | None:
    """Why repairing this suspect cannot help, or None. No flag overrules these reasons."""
    verdict = situation.verdict
    if shared := [item.code for item in verdict.reasons if item.code in _NOT_A_NODES_FAULT]:
        return f"The verdict is also {shared[0]}, so the fault may not be this node's."
    if len(verdict.suspects) >= situation.pool_size > 1:
        return "Every node is a suspect, so look at what they share."
    if why := situation.untouchable.get(suspect.node):
        return why
    if suspect.action == "none":
        return "Neither a reboot nor a replacement cures this. See the verdict's remedy."
    if situation.capacity is None:
        label, command = next_steps(suspect)[0]
        return f"gpuyard cannot reboot or replace this pool's nodes. {label}: {command}"
    for replaced in (repair for repair in situation.history if repair.action == "replace"):
        if replaced.instance_id != suspect.instance_id and _is_same_host(suspect, replaced):
            return _support_case(suspect, replaced, verdict)
        is_recent = situation.now - replaced.started_at < timedelta(days=1)
        if is_recent and replaced.replacement == suspect.instance_id and set(suspect.codes[:1]) & set(replaced.codes):
            return f"It replaced {replaced.instance_id}, and fails in the same way. Look at what the nodes share."
    return None


def _is_same_host(suspect: Suspect, replaced: Repair) -> bool:
    """Compare GPU UUIDs. Without them, a replacement that fails as its predecessor did counts as the same host."""
    if suspect.gpu_uuids and replaced.gpu_uuids:
        return bool(set(suspect.gpu_uuids) & set(replaced.gpu_uuids))
    return replaced.replacement == suspect.instance_id and bool(set(suspect.codes) & set(replaced.codes))


def _support_case(suspect: Suspect, replaced: Repair, verdict: Verdict) -> str:
    shared = sorted(set(suspect.gpu_uuids) & set(replaced.gpu_uuids))
    lines = {
        "Replaced": f"{replaced.instance_id} at {rfc3339(replaced.started_at)}: {replaced.evidence}",
        "Came back as": f"{suspect.instance_id}: {suspect.evidence}",
        "GPUs of both": ", ".join(shared) or "not read",
        **{
            key.replace("_", " ").capitalize(): verdict.environment.get(key)
            for key in ("instance_type", "zone", "driver")
        },
    }
    return "\n".join(
        [
            f"The same host {'has' if shared else 'seems to have'} come back, and another replacement would get it "
            "again. Ask your cloud's support to take it out of service:",
            *(f"  {label}: {value}" for label, value in lines.items() if value),
        ]
    )


def _forbidden(suspect: Suspect, action: str, situation: Situation, limits: Limits) -> str | None:
    capacity = situation.other_capacity.get(suspect.node) or situation.capacity or Capacity()
    work = (situation.gpu_work or {}).get(suspect.node)
    if work and not limits.evict:
        return f"It is in use by {some(work)}. Wait for that, or give --evict."
    if capacity.ends_at and capacity.ends_at - situation.now <= _LAST_HOUR and not limits.in_last_hour:
        return "Its reservation is in its last hour, too late for a repair to pay. To go on, give --in-last-hour."
    if action == "replace" and not (capacity.is_reserved or limits.allow_unreserved):
        return "No reservation guarantees a replacement for this node. To risk getting none, give --allow-unreserved."
    return None
