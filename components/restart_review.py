"""Work out which nodes an update would restart, from digests of their settings. No Pulumi call is made here."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict

from gpuyard.components.remembered import Choice
from gpuyard.digest import digest

RESTART_REFUSED = "This update would restart GPU nodes"
DELETION_REFUSED = "This update would delete users' work"

Records = dict[str, dict[str, Any]]
"""By pool, as they are kept in state.

Each has `nodes`, `settings` (by path, digests of a key and a value) and a `serial` that counts their changes. An update
can stop at any point, so `earlier` keeps what the pool may still have until that serial is known to be applied.
"""


class PoolRequest(TypedDict):
    nodes: int
    settings: Mapping[str, tuple[str, Sequence[str]]]
    """By path, digests of a Choice's key and candidates."""
    formerly: Mapping[str, str]
    observed: Mapping[str, str]
    running: int | None
    applied: NotRequired[int | None]
    note: str


class Request(TypedDict):
    pools: Mapping[str, PoolRequest]
    departing: Collection[str]
    cluster_settings: Collection[str]
    deletions: Sequence[str]
    command: str


@dataclass
class Review:
    records: Records = field(default_factory=dict)
    unchanged: set[str] = field(default_factory=set)
    """The pools whose nodes have no reason to restart."""
    keeps_cluster: bool = False
    """Whether there is a cluster, and no reason to replace it."""
    refusal: str | None = None


def review(old: Records, request: Request, consent: str) -> Review:
    result, lines, agreed, of_cluster = Review(), [], [], set()
    added = sorted(name for name in request["pools"] if name not in old or old[name].get("departing"))
    for name, pool in sorted(request["pools"].items()):
        possible = _possible_states(old.get(name), pool)
        result.records[name] = record = _record(old.get(name), pool, possible)
        changed = _changes(possible, record, pool)
        running = max((state["nodes"] for state in possible), default=0) if pool["running"] is None else pool["running"]
        if possible and not changed:
            result.unchanged.add(name)
        of_cluster |= {(path, *values) for path, values in changed.items() if path in request["cluster_settings"]}
        if changed and (affected := min(running, pool["nodes"])):
            # With what the nodes have now, or a token that outlived its update would let later drift restart them.
            agreed.append([name, changed, affected, running, pool["observed"]])
            lines += [f"{affected} of {running} nodes in pool {name}, because of {', '.join(changed)}", pool["note"]]
    for name in sorted(old.keys() - request["pools"].keys()):
        if name in request["departing"]:
            result.records[name] = {**old[name], "departing": True}
        # Removing a pool is scaling it to nothing. Removing one while adding another is a rename.
        running = max(state["nodes"] for state in [old[name], *old[name].get("earlier", [])])
        if added and running and not old[name].get("departing"):
            agreed.append([name, added, running])
            lines.append(f"{running} of {running} nodes in pool {name}, because of pools.{name}")

    result.keeps_cluster = bool(old.keys() & request["pools"].keys()) and not of_cluster
    deletions = list(request["deletions"])
    if of_cluster:
        deletions.append(
            f"the cluster and all that is in it, because of {', '.join(sorted({path for path, *_ in of_cluster}))}"
        )
    token = f"restart-{digest([agreed, deletions, sorted(of_cluster)])[:12]}"
    if (lines or deletions) and consent != token:
        result.refusal = "\n".join(
            [
                *_section(f"{RESTART_REFUSED}, ending their jobs:", lines),
                *_section(f"{DELETION_REFUSED}:", deletions),
                "Nothing was touched. Undo the edit, or allow this one change and run again:",
                f"  {request['command']}{token}",
            ]
        )
    return result


def _section(title: str, lines: Sequence[str]) -> list[str]:
    return [title, *(f"  {line}" for line in lines if line)] if lines else []


def _possible_states(old: dict[str, Any] | None, pool: PoolRequest) -> list[dict[str, Any]]:
    """What the pool's nodes may have been made with, the oldest first."""
    if old is None:
        return []
    is_applied = "applied" not in pool or pool["applied"] == old.get("serial")
    formerly = {path: [value, value] for path, value in pool["formerly"].items()}
    return [
        {"nodes": state["nodes"], "settings": formerly | state["settings"]}
        for state in [*([] if is_applied else old.get("earlier", [])), old]
    ]


def _record(old: dict[str, Any] | None, pool: PoolRequest, possible: list[dict[str, Any]]) -> dict[str, Any]:
    last = possible[-1]["settings"] if possible else {}
    # By the same rule as Remembered, so that the two always agree.
    settings = {
        path: [key, Choice(key, candidates).settle(*last.get(path, (None, None)))]
        for path, (key, candidates) in pool["settings"].items()
    }
    now = {"nodes": pool["nodes"], "settings": settings}
    earlier = [state for state in possible if state["nodes"] != now["nodes"] or _differences(state, now)]
    is_new = not possible or possible[-1] in earlier
    return {**now, "serial": (old or {}).get("serial", 0) + is_new, "earlier": earlier}


def _changes(possible: list[dict[str, Any]], record: dict[str, Any], pool: PoolRequest) -> dict[str, list[str]]:
    if pool["running"]:
        # Nodes that run were not made by an update that asked for none.
        possible = [state for state in possible if state["nodes"]] or possible
    changed = {path: values for state in reversed(possible) for path, values in _differences(state, record).items()}
    return {path: values for path, values in sorted(changed.items()) if pool["observed"].get(path) != values[1]}


def _differences(before: dict[str, Any], after: dict[str, Any]) -> dict[str, list[str]]:
    return {
        path: [before["settings"][path][1], value]
        for path, (_, value) in after["settings"].items()
        if path in before["settings"] and before["settings"][path][1] != value
    }
