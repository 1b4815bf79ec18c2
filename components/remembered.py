"""Keep the answer of a lookup in state, so that a new image or a reordered list changes nothing."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pulumi
from pulumi import dynamic

REMEMBERED = "pulumi-python:dynamic/gpuyard:Remembered"
"""The type of a Remembered resource in Pulumi's state."""


class Choice(NamedTuple):
    key: str
    """Text for the config behind this choice. While the key stays the same, the remembered value is kept."""
    candidates: Sequence[str]
    """The values that are acceptable today, the best first. A remembered value that is among them is kept."""
    formerly: str | None = None
    """For a setting that a later release added: the value to assume for stacks made before that release."""

    @classmethod
    def fixed(cls, value: str, formerly: str | None = None) -> "Choice":
        return cls(value, [value], formerly)

    def settle(self, old_key: str | None, old_value: str | None) -> str:
        if old_value is not None and (old_key == self.key or old_value in self.candidates):
            return old_value
        return self.candidates[0]


class RememberedProvider(dynamic.ResourceProvider):
    """State stores this class's import path."""

    serialize_as_secret_always = False

    def check(self, _olds: dict[str, Any], news: dict[str, Any]) -> dynamic.CheckResult:
        # The engine stores what check returns, so today's candidates never show up as a change.
        value = Choice(news["key"], news["candidates"]).settle(_olds.get("key"), _olds.get("value"))
        return dynamic.CheckResult({"key": news["key"], "value": value}, [])

    def diff(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=_olds["value"] != _news["value"])

    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        return dynamic.CreateResult("remembered", {"value": props["value"]})

    def update(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.UpdateResult:
        return dynamic.UpdateResult({"value": _news["value"]})


class Remembered(dynamic.Resource, module="gpuyard", name="Remembered"):
    value: pulumi.Output[str]

    def __init__(self, name: str, choice: Choice, opts: pulumi.ResourceOptions | None = None) -> None:
        props = {"key": choice.key, "candidates": list(choice.candidates), "value": None}
        super().__init__(RememberedProvider(), name, props, opts)
