"""Refuse an update that restarts GPU nodes, unless the user has agreed to that very change."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict

import pulumi
from pulumi import dynamic

from gpuyard.components.remembered import Choice
from gpuyard.digest import digest

RESTART_REFUSED = "This update would restart GPU nodes"
DELETION_REFUSED = "This update would delete what the stack did not make"


class GuardedPool(TypedDict):
    nodes: int
    settings: Mapping[str, Choice]
    """By config path: everything that restarts or replaces the pool's nodes when it changes."""


class RestartGuardArgs(TypedDict):
    pools: Mapping[str, GuardedPool]
    consent: str
    consent_key: NotRequired[str]
    """The config key that a refusal tells the user to set."""
    deletions: NotRequired[Sequence[str]]
    """What else the update would destroy, in words. These need consent too."""


class RestartGuardProvider(dynamic.ResourceProvider):
    """State holds this class's import path. `check` runs on every update, with or without a preview."""

    serialize_as_secret_always = False

    def check(self, _olds: dict[str, Any], news: dict[str, Any]) -> dynamic.CheckResult:
        old = json.loads(_olds.get("digests", "{}"))
        pools = json.loads(news["pools"])
        for name in old.keys() & pools.keys():
            old[name]["settings"] = pools[name]["formerly"] | old[name]["settings"]
        new = {name: _settle(pool, old.get(name, {})) for name, pool in pools.items()}
        refusal = _refusal(old, new, json.loads(news["deletions"]), news.get("consent", ""), news["consentKey"])
        failures = [dynamic.CheckFailure("", refusal)] if refusal else []
        return dynamic.CheckResult({"digests": json.dumps(new, sort_keys=True)}, failures)

    def diff(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.DiffResult:
        # A release that guards one more setting only adds to the stored inputs.
        return dynamic.DiffResult(changes=False)

    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        return dynamic.CreateResult("restart-guard", {})


class RestartGuard(dynamic.Resource, module="gpuyard", name="RestartGuard"):
    """Whatever can restart a node must depend on this."""

    def __init__(self, name: str, args: RestartGuardArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        pools = {
            pool_name: {
                "nodes": pool["nodes"],
                "settings": {
                    path: [digest(choice.key), [digest(candidate) for candidate in choice.candidates]]
                    for path, choice in pool["settings"].items()
                },
                "formerly": {
                    path: [digest(choice.formerly)] * 2
                    for path, choice in pool["settings"].items()
                    if choice.formerly is not None
                },
            }
            for pool_name, pool in args["pools"].items()
        }
        consent = {"consent": args["consent"], "consentKey": args.get("consent_key", "allowRestart")}
        super().__init__(
            RestartGuardProvider(),
            name,
            {"pools": json.dumps(pools), "deletions": json.dumps(args.get("deletions", [])), **consent},
            opts,
        )


def _settle(pool: dict[str, Any], old: dict[str, Any]) -> dict[str, Any]:
    """By the same rule as Remembered, so that the two always agree."""
    settings = {
        path: [key, Choice(key, candidates).settle(*old.get("settings", {}).get(path, (None, None)))]
        for path, (key, candidates) in pool["settings"].items()
    }
    return {"nodes": pool["nodes"], "settings": settings}


def _refusal(old: dict[str, Any], new: dict[str, Any], deletions: list[str], consent: str, key: str) -> str | None:
    lines, changes = [], []
    for name, before in sorted(old.items()):
        after = new.get(name)
        if after is None:
            # Removing a pool is scaling it to nothing. Removing one while adding another is a rename.
            changed = {f"pools.{name}": sorted(new.keys() - old.keys())} if new.keys() - old.keys() else {}
        else:
            changed = {
                path: [before["settings"][path][1], value]
                for path, (_, value) in after["settings"].items()
                if path in before["settings"] and before["settings"][path][1] != value
            }
        affected = min(before["nodes"], (after or before)["nodes"])
        if changed and affected:
            changes.append([name, changed])
            lines.append(f"  {affected} of {before['nodes']} nodes in pool {name}, because of {', '.join(changed)}")
    token = digest([*changes, *deletions])[:12]
    if not (changes or deletions) or consent == f"restart-{token}":
        return None
    return "\n".join(
        [
            *([f"{RESTART_REFUSED}, ending their jobs:", *lines] if lines else []),
            *([f"{DELETION_REFUSED}:", *(f"  {line}" for line in deletions)] if deletions else []),
            "No node was touched. Undo the edit, or allow this one change and run again:",
            f"  pulumi config set {key} restart-{token}",
        ]
    )
