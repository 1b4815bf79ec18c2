"""Work out what an update would take away, and whether the user has agreed to that. No Pulumi call is made here."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuyard.components.remembered import Choice
from gpuyard.digest import digest

PoolRecord = dict[str, Any]
"""A pool, as it is kept in state.

It has `nodes`, `settings` (by path, digests of a key and a value) and a `serial` that counts their changes. An update
can stop at any point, so `earlier` keeps what the pool may still have until that serial is known to be applied.
"""
_PAST_KEPT = 100


@dataclass(frozen=True)
class GuardRecord:
    pools: Mapping[str, PoolRecord] = field(default_factory=dict)
    tokens_spent: int = 0
    """Every consent token depends on this count, so a token that has been used is never valid again."""
    token_in_use: str = ""
    """The token of the last update. It stays good while that same change is unfinished."""


@dataclass(frozen=True)
class GuardedPool:
    nodes: int
    settings: Mapping[str, Choice]
    """By config path: everything that restarts or replaces the pool's nodes when it changes."""
    running: int | None = None
    """How many nodes the cloud reports. If None, the pool's largest size since its last finished update is used."""
    observed: Mapping[str, str] = field(default_factory=dict)
    """By config path, the value that the running nodes have. Editing a setting to that value restarts nothing."""
    applied: int | None = None
    """The serial of the last record that reached the nodes."""
    note: str = ""
    """Added to a refusal."""
    groups: Mapping[int, int] = field(default_factory=dict)
    """By number, how many nodes each of the pool's node groups has, or is launching."""
    rollable: Collection[str] = ()
    """The paths whose edit a roll can make."""
    irreversible: Collection[str] = ()


@dataclass(frozen=True)
class Loss:
    """Something that an update takes away. Its token depends on `what` and `applied`, and not on who is using it."""

    what: str
    detail: str = ""
    """The jobs that would suffer, or how to avoid the loss."""
    needs_consent: bool = True
    pool: str | None = None
    """The pool's name, if the loss is of nodes."""
    applied: int | None = None


@dataclass(frozen=True)
class Review:
    record: GuardRecord
    unchanged: Collection[str]
    """The pools whose nodes have no reason to restart."""
    keeps_cluster: bool
    """Whether there is a cluster, and no reason to replace it."""
    restarts: Sequence[Loss]
    losses: Sequence[Loss]
    token: str
    is_agreed: bool

    @property
    def is_refused(self) -> bool:
        return not self.is_agreed and any(loss.needs_consent for loss in [*self.restarts, *self.losses])


def review(
    old: GuardRecord,
    pools: Mapping[str, GuardedPool],
    consent: str,
    *,
    losses: Sequence[Loss] = (),
    departing: Collection[str] = (),
    cluster_settings: Collection[str] = (),
    created: str = "",
) -> Review:
    """`departing` pools have left the config but still exist. An edit of `cluster_settings` replaces the cluster.

    `created` is when the stack was built, so that a token fits no copy of the stack, and no later life of it.
    """
    records = {name: {**old.pools[name], "departing": True} for name in departing}
    unchanged, restarts, edits, of_cluster, losses = set(), [], [], set(), list(losses)
    for name, pool in sorted(pools.items()):
        possible = possible_states(old.pools.get(name), pool)
        records[name] = record = next_record(
            old.pools.get(name), pool, possible, name in {loss.pool for loss in losses}
        )
        changed = changed_settings(possible, record, pool)
        running = most_nodes(old.pools.get(name), pool.applied) if pool.running is None else pool.running
        if possible and not changed:
            unchanged.add(name)
        of_cluster |= {(path, *values) for path, values in changed.items() if path in cluster_settings}
        if changed and (affected := running if "roll" in record and pool.nodes else min(running, pool.nodes)):
            what = f"{affected} of {running} nodes in pool {name}, because of {', '.join(changed)}"
            restarts.append(Loss(what, pool.note, pool=name, applied=pool.applied))
            # The nodes' present image and version are in the token, or an old one could approve later drift.
            edits.append([changed, {path: digest(value) for path, value in pool.observed.items()}])
    if of_cluster:
        paths = ", ".join(sorted({path for path, *_ in of_cluster}))
        losses.append(Loss(f"the cluster and all that is in it, because of {paths}"))

    def token_after(spent: int) -> str:
        covered = [[loss.what, loss.applied] for loss in [*restarts, *losses]]
        return f"restart-{digest([created, spent, covered, edits, sorted(of_cluster)])[:12]}"

    spent = old.tokens_spent + (old.token_in_use not in ("", token_after(old.tokens_spent)))
    token = token_after(spent)
    record = GuardRecord(records, spent, token if consent == token else "")
    keeps_cluster = bool(old.pools.keys() & pools.keys()) and not of_cluster
    return Review(record, unchanged, keeps_cluster, restarts, losses, token, consent == token)


def most_nodes(old: PoolRecord | None, applied: int | None) -> int:
    """The largest size that the pool has had since its last finished update."""
    return max((state["nodes"] for state in _unsettled_states(old, applied)), default=0)


def _unsettled_states(old: PoolRecord | None, applied: int | None) -> list[PoolRecord]:
    return [] if old is None else [*([] if applied == old.get("serial") else old.get("earlier", [])), old]


def possible_states(old: PoolRecord | None, pool: GuardedPool) -> list[PoolRecord]:
    """What the pool's nodes may have been made with, the oldest first."""
    settings = pool.settings.items()
    formerly = {path: [digest(choice.formerly)] * 2 for path, choice in settings if choice.formerly is not None}
    return [
        {"nodes": state["nodes"], "settings": formerly | state["settings"]}
        for state in _unsettled_states(old, pool.applied)
    ]


def next_record(old: PoolRecord | None, pool: GuardedPool, possible: list[PoolRecord], loses_nodes: bool) -> PoolRecord:
    last, settings = possible[-1]["settings"] if possible else {}, {}
    for path, choice in pool.settings.items():
        # Settings may contain secrets, so only digests are stored. Choice.settle keeps them in step with Remembered.
        digested = Choice(digest(choice.key), list(map(digest, choice.candidates)))
        settings[path] = [digested.key, digested.settle(*last.get(path, (None, None)))]
    now = {"nodes": pool.nodes, "settings": settings}
    earlier = [state for state in possible if state["nodes"] != now["nodes"] or _differences(state, now)]
    # A pool that was grown by hand loses nodes with no edit. The new serial then ends that scale-in's token.
    is_new = not possible or possible[-1] in earlier or loses_nodes
    of_rolls = {key: value for key, value in (old or {}).items() if key in ("group", "roll", "rolled_from")}
    replaced = [identity_of(state) for state in possible if _differences(state, now)]
    if past := list(dict.fromkeys([*(old or {}).get("past", []), *replaced]))[-_PAST_KEPT:]:
        of_rolls["past"] = past
    return {**of_rolls, **now, "serial": (old or {}).get("serial", 0) + is_new, "earlier": earlier}


def identity_of(state: PoolRecord) -> str:
    """The same for any two updates from one stack file, whatever their lookups found."""
    return digest({path: key for path, (key, _) in state["settings"].items()})[:12]


def changed_settings(possible: list[PoolRecord], record: PoolRecord, pool: GuardedPool) -> dict[str, list[str]]:
    if pool.running:
        # Running nodes cannot have come from an update that asked for zero nodes.
        possible = [state for state in possible if state["nodes"]] or possible
    changed = {path: values for state in reversed(possible) for path, values in _differences(state, record).items()}
    observed = {path: digest(value) for path, value in pool.observed.items()}
    return {path: values for path, values in sorted(changed.items()) if observed.get(path) != values[1]}


def _differences(before: PoolRecord, after: PoolRecord) -> dict[str, list[str]]:
    return {
        path: [before["settings"][path][1], value]
        for path, (_, value) in after["settings"].items()
        if path in before["settings"] and before["settings"][path][1] != value
    }
