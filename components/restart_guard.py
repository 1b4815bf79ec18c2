"""Refuse an update that restarts GPU nodes, unless the user has agreed to that very change."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NotRequired, TypedDict

import pulumi
from pulumi import dynamic

from gpuyard.components.arguments import check_arguments
from gpuyard.components.remembered import Choice
from gpuyard.components.restart_review import RESTART_REFUSED as RESTART_REFUSED
from gpuyard.components.restart_review import PoolRequest, Request, Review, review
from gpuyard.digest import digest


class GuardedPool(TypedDict):
    nodes: int
    settings: Mapping[str, Choice]
    """By config path: everything that restarts or replaces the pool's nodes when it changes."""
    running: NotRequired[int | None]
    """How many nodes the cloud says there are. By default, as many as any update may have left."""
    observed: NotRequired[Mapping[str, str]]
    """By config path, what the cloud says that the nodes have. An edit to that very value restarts nothing."""
    applied: NotRequired[int | None]
    """The serial of the last record that reached the nodes. Left out, every update is taken to have finished."""
    note: NotRequired[str]
    """Added to a refusal."""


class RestartGuardArgs(TypedDict):
    pools: Mapping[str, GuardedPool]
    consent: str
    consent_key: NotRequired[str]
    """The config key that a refusal tells the user to set."""
    consent_command: NotRequired[str]
    """What a refusal prints before the token, where `pulumi config set` would not do."""
    departing: NotRequired[Collection[str]]
    """Pools that have left the config and are not deleted yet."""
    cluster_settings: NotRequired[Collection[str]]
    """The paths whose edit replaces the cluster, which needs consent even with no GPU node."""
    deletions: NotRequired[Sequence[str]]
    """What else the update would destroy, in words. These need consent too."""


class RestartGuardProvider(dynamic.ResourceProvider):
    """State holds this class's import path. `check` runs with or without a preview, but not outside a --target."""

    serialize_as_secret_always = False

    def check(self, _olds: dict[str, Any], news: dict[str, Any]) -> dynamic.CheckResult:
        result = review(json.loads(_olds.get("digests", "{}")), json.loads(news["request"]), news.get("consent", ""))
        failures = [dynamic.CheckFailure("", result.refusal)] if result.refusal else []
        return dynamic.CheckResult({"digests": json.dumps(result.records, sort_keys=True)}, failures)

    def diff(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.DiffResult:
        # A release that guards one more setting only adds to the stored inputs.
        return dynamic.DiffResult(changes=False)

    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        return dynamic.CreateResult("restart-guard", {})


class RestartGuard(dynamic.Resource, module="gpuyard", name="RestartGuard"):
    """Keeps the record of each pool's settings. Whatever can restart a node must depend on this."""

    def __init__(self, name: str, args: RestartGuardArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        check_arguments(self, name, args, RestartGuardArgs)
        props = {"request": json.dumps(_request(args)), "consent": args["consent"]}
        super().__init__(RestartGuardProvider(), name, props, opts)

    @staticmethod
    def foresee(stored_inputs: Mapping[str, Any], args: RestartGuardArgs) -> Review:
        """What `check` will find, for a program that has read the guard's inputs from state."""
        return review(json.loads(stored_inputs.get("digests", "{}")), _request(args), args["consent"])


def _request(args: RestartGuardArgs) -> Request:
    return {
        "pools": {name: _digested(pool) for name, pool in args["pools"].items()},
        "departing": sorted(args.get("departing", [])),
        "cluster_settings": sorted(args.get("cluster_settings", [])),
        "deletions": args.get("deletions", []),
        "command": args.get("consent_command") or f"pulumi config set {args.get('consent_key', 'allowRestart')} ",
    }


def _digested(pool: GuardedPool) -> PoolRequest:
    """Settings may hold secrets, so only digests leave the program."""
    settings = pool["settings"].items()
    request: PoolRequest = {
        "nodes": pool["nodes"],
        "settings": {path: (digest(choice.key), list(map(digest, choice.candidates))) for path, choice in settings},
        "formerly": {path: digest(choice.formerly) for path, choice in settings if choice.formerly is not None},
        "observed": {path: digest(value) for path, value in pool.get("observed", {}).items()},
        "running": pool.get("running"),
        "note": pool.get("note", ""),
    }
    return {**request, "applied": pool["applied"]} if "applied" in pool else request
