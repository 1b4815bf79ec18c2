"""Check a stack's config and resolve its recipe, reporting every problem at once."""

import json
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from gpuyard.clouds.registry import overlays_of
from gpuyard.digest import digest
from gpuyard.errors import InputError, Problem, suggest
from gpuyard.labels import GPU_NODE_LABEL, GPU_TOLERATION, TESTBED_PREFIX, UNTESTED_TAINT, toleration
from gpuyard.project.state import Deployment
from gpuyard.recipes import installation
from gpuyard.recipes.catalog import Catalog
from gpuyard.recipes.criteria import FIELDS
from gpuyard.recipes.mirror import mirrored_steps
from gpuyard.recipes.preconditions import driver_problems
from gpuyard.recipes.recipe import Recipe
from gpuyard.recipes.resolver import resolve
from gpuyard.recipes.scheduling import Scheduling
from gpuyard.roll.messages import RollRequest
from gpuyard.stacks.config.instance_types import unknown_instance_types
from gpuyard.stacks.config.model import RecipeConfig, StackConfig
from gpuyard.stacks.config.paths import bare_type, config_model
from gpuyard.stacks.config.section import UNSAFE_BLANK
from gpuyard.support.timestamps import rfc3339
from gpuyard.support.trees import lookup
from gpuyard.validation.model.from_recipe import recipe_threshold
from gpuyard.validation.model.spec import TRANSPORT, Threshold

NAMESPACE = "gpuyard"
_SCHEDULING = Scheduling(
    accelerated_selector={GPU_NODE_LABEL: "true"}, accelerated_tolerations=[GPU_TOLERATION], as_defaults=True
)
_KINDS = {"dict_type": "a mapping", "model_type": "a mapping", "list_type": "a list", "string_type": "text"}


@dataclass(frozen=True)
class RawConfig:
    """A stack's config as Pulumi gives it: by full key, such as aws:region, with objects as JSON text or parsed."""

    values: Mapping[str, Any]
    secret_keys: Collection[str] = ()

    def get(self, key: str, default: Any = None) -> Any:
        value = self.values.get(key, default)
        if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
            with suppress(ValueError):
                return json.loads(value)
        return value


@dataclass(frozen=True)
class Stack:
    """A stack's checked config and resolved recipe: everything that is known without asking a cloud."""

    name: str
    raw: RawConfig
    config: StackConfig
    recipe: Recipe
    steps: list[installation.Step]
    threshold: Threshold | None
    now: datetime
    project: Path
    deployed: Deployment = field(default_factory=lambda: Deployment({}))
    """What the stack's earlier updates made."""
    roll_request: RollRequest | None = None
    """Set when `gpuyard roll` runs the update."""

    def path(self, text: str) -> Path:
        """Resolve a path from the config against the project's folder."""
        return self.project / os.path.expanduser(text)


@dataclass
class Problems:
    found: list[str] = field(default_factory=list)

    @contextmanager
    def gathering(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.found += error.problems

    def raise_any(self) -> None:
        if self.found:
            raise InputError(*dict.fromkeys(self.found))


def load(name: str, raw: RawConfig, project: Path, now: datetime, deployed: Deployment | None = None) -> Stack:
    deployed = deployed or Deployment({})
    own = {key.partition(":")[2]: raw.get(key) for key in raw.values if key.startswith(f"{NAMESPACE}:")}
    own = {key: None if value == "" else value for key, value in own.items()}  # How Pulumi gives a top-level blank.
    secret = {key.partition(":")[2] for key in raw.secret_keys if key.startswith(f"{NAMESPACE}:")}
    problems = Problems(
        [
            f"{key}: contains a secret, but its values show in the cloud's console. Make it plain text."
            for key in sorted(secret - {"recipe", "attach", "watch"})
        ]
    )
    problems.found += unknown_instance_types(own)
    model, config, resolved = config_model(lookup(own, "recipe.service")), None, None
    try:
        config = model.model_validate(own)
    except ValidationError as error:
        problems.found += [_describe(model, detail, secret) for detail in error.errors()]
    with problems.gathering(), suppress(ValidationError):
        wanted = RecipeConfig.model_validate(own.get("recipe"))
        if own.get("teams") and "kueue" not in wanted.mixins:
            wanted = wanted.model_copy(update={"mixins": [*wanted.mixins, "kueue"]})
        resolved = _resolve(wanted, project, _tolerations(config, deployed))
    if config:
        problems.found += _conflicts(name, config, now)
    problems.raise_any()
    assert config
    assert resolved
    recipe, steps, threshold = resolved
    if config.mirror:
        steps = mirrored_steps(steps, recipe.catalog, config.mirror)
    if config.validation.min_busbw:
        threshold = Threshold(busbw=config.validation.min_busbw, source="validation.minBusbw")
    elif (
        config.validation.enabled
        and config.recipe.intent == "training"
        and not (threshold or TRANSPORT in recipe.checks)
    ):
        raise InputError("validation.minBusbw: the recipe sets no nccl-all-reduce-bw floor for training. Give one.")
    return Stack(name, raw, config, recipe, steps, threshold, now, project, deployed)


def holds_at_boot(config: StackConfig, deployed: Deployment, pool: str) -> bool:
    """0.2.0 put `holdUntested` in the user data and the driver's tolerations. Taking it out would restart nodes."""
    stored = deployed.guarded_pools.get(pool, {}).get("settings", {}).get(f"pools.{pool}.holdUntested")
    return bool(stored and stored[1] != digest("[]") and getattr(config.pools[pool], "hold_untested", False))


def _tolerations(config: StackConfig | None, deployed: Deployment) -> list[dict[str, str]]:
    """The tolerations of every pool, each once and in a fixed order, since one DaemonSet serves all pools."""
    given = [item for pool in (config.pools.values() if config else ()) for item in pool.tolerations]
    if config and any(holds_at_boot(config, deployed, pool) for pool in config.pools):
        given.append(toleration(UNTESTED_TAINT))
    return [dict(item) for item in sorted({tuple(item.items()) for item in given})]


def _resolve(
    config: RecipeConfig, project: Path, tolerations: list[dict[str, str]]
) -> tuple[Recipe, list[installation.Step], Threshold | None]:
    data = project / os.path.expanduser(config.data) if config.data else None
    if data and not os.path.isdir(data):
        raise InputError(f"recipe.data: {config.data!r} is not a folder. Give its path from the project's root.")
    recipe = resolve(
        Catalog(data=data, added=overlays_of(config.service)),
        {name: getattr(config, name) for name in FIELDS},
        mixins=config.mixins,
        overrides=config.overrides,
        scheduling=replace(_SCHEDULING, added_tolerations=tolerations),
        setting="recipe.",
    )
    steps, threshold = installation.steps(recipe), recipe_threshold(recipe)
    Problems([*driver_problems(recipe), *_unportable_charts(config, data, steps)]).raise_any()
    return recipe, steps, threshold


def _unportable_charts(config: RecipeConfig, data: Path | None, steps: list[installation.Step]) -> Iterator[str]:
    """A chart's path is stored in state, so a path that differs between machines would cause needless upgrades."""
    is_portable = not (config.data or "").startswith(("/", "~"))
    for step in steps:
        if (folder := step.chart and step.chart.folder) and not (data and is_portable and folder.is_relative_to(data)):
            yield (
                f"recipe.data: the chart of {step.name} lies at {folder}, which another machine would not find. "
                "Keep it in the recipe.data folder, and give that folder's path from the project's root."
            )


def _conflicts(name: str, config: StackConfig, now: datetime) -> Iterator[str]:
    if config.expiry.at and config.expiry.at <= now:
        yield (
            f"expiry.at: {rfc3339(config.expiry.at)} has passed, and this update would bring the GPUs back. "
            "Destroy the stack, or set a later time and run `pulumi up --refresh`."
        )
    short = name.rpartition("/")[2]
    if short.startswith(TESTBED_PREFIX) and short.removeprefix(TESTBED_PREFIX) != config.testbed.id:
        yield (
            f"testbed.id: {short} is a testbed, and no sweep would find it without its own id and a deadline. "
            "Update it with `gpuyard testbed up`. If it is meant to last, use `pulumi stack rename`."
        )
    if config.watch.enabled and config.mirror and not config.watch.image:
        yield (
            "watch.image: missing. Without it the watch downloads its dependencies, which `mirror` rules out. "
            "Build the Dockerfile in gpuyard's `watch` folder, and give that image."
        )
    if config.testbed.id and not config.expiry.at:
        yield "expiry.at: missing. A testbed needs a deadline."


def _describe(model: type[BaseModel], error: Any, secret: Collection[str]) -> Problem:
    location = [part for part in error["loc"] if part != "[key]"]
    aliases = {name: info.alias for name, info in _fields_at(model, location[:-1]).items()}
    location[-1] = aliases.get(location[-1], location[-1]) if error["type"] != "extra_forbidden" else location[-1]
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")
    if error["type"] == "missing":
        return Problem(path, "missing.", "Add it to the stack file.")
    if error["type"] == "extra_forbidden" and "." in str(location[-1]):
        return Problem(path, "a key cannot contain dots.", "Remove it, and use `pulumi config set --path`.")
    if error["type"] == "extra_forbidden":
        return Problem(path, "unknown key.", suggest(str(location[-1]), filter(None, aliases.values())))
    if error["type"] == UNSAFE_BLANK:
        return Problem(path, f"it is empty, {error['msg']}.", "Give a value, or remove it.")
    is_blank_entry = error["input"] is None and location[-1] not in aliases.values()
    if is_blank_entry or (error["input"] == "" and error["type"].endswith("too_short")):
        return Problem(path, "it is empty.", "Give a value, or remove it.")
    if error["type"] in _KINDS:
        remedy = f"Give {_KINDS[error['type']]}."
    else:
        remedy = error["msg"].removeprefix("Value error, ").replace("Input should", "It should").rstrip(".") + "."
    if error["input"] is None:
        return Problem(path, "missing.", remedy)
    shown = (
        "the value"
        if location[0] in (*secret, "attach") or {"webhook", "sshKey"} & set(location) or location == ["watch"]
        else json.dumps(error["input"], ensure_ascii=False)[:80]
    )
    return Problem(path, f"{shown} is refused.", remedy)


def _fields_at(kind: Any, location: list[Any]) -> Mapping[str, Any]:
    """The fields of the section at this path. Empty inside a free-form map."""
    for part in location:
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            kind = next((info.annotation for info in kind.model_fields.values() if info.alias == part), None)
        else:
            kind = bare_type((get_args(kind) or [None])[-1])
    return kind.model_fields if isinstance(kind, type) and issubclass(kind, BaseModel) else {}
