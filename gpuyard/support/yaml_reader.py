"""Read YAML as AICR's Go parser types it, with limits, remembering where each entry was written."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from gpuyard.errors import InputError
from gpuyard.support.files import read_text
from gpuyard.support.yaml_limits import TOO_DEEP, limited_events

_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]{1,16}|0[oO]?[0-7]{1,22}|0[bB][01]{1,64}|0|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]{1,99}(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?")
_TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")}


class YamlMap(dict[str, Any]):
    """A mapping that knows the `file:line` of each entry, and each scalar as it was typed."""

    __slots__ = ("origin", "origins", "typed")

    def __init__(self, origin: str = "") -> None:
        super().__init__()
        self.origin = origin
        self.origins: dict[str, str] = {}
        self.typed: dict[str, str] = {}

    def where(self, key: str) -> str:
        return self.origins.get(key, self.origin)


def plain_scalar(text: str) -> Any:
    """The value of an unquoted scalar. Unlike in PyYAML, `yes`, `off` and `12:30` are text and `1e3` is a number."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] in "+-.0123456789":
        digits = text.replace("_", "")
        if _INTEGER.fullmatch(digits):
            old_octal = re.fullmatch(r"[-+]?0[0-7]+", digits)
            return int(digits, 8 if old_octal else 0)
        if _FLOAT.fullmatch(digits):
            return float(digits)
    return text


def parse_mappings(text: str, name: str) -> list[YamlMap]:
    """Every document that is not empty."""
    builder = _Builder(text, name)
    try:
        return list(builder.documents())
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if "nesting depth" in str(error.problem):  # libyaml reads ahead, and can meet its own limit before ours.
            raise InputError(f"{name}:{line}: {TOO_DEEP}") from None
        raise InputError(f"{name}:{line}: not valid YAML: {error.problem}.{pasting_slip(text)}") from None
    except yaml.YAMLError:
        control = re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]", text)
        line = text.count("\n", 0, control.start() if control else 0) + 1
        raise InputError(f"{name}:{line}: not valid YAML: it contains a control character.") from None


def pasting_slip(text: str) -> str:
    """A hint about a tab, non-breaking space or Markdown fence in pasted YAML, which the parser's error omits."""
    for pattern, remedy in (
        (r"^ *\t", "is indented with a tab. Use spaces"),
        (r"(^ *|:)\xa0", "has a non-breaking space. Type a plain one"),
        (r"^```", "is a Markdown fence. Remove it"),
    ):
        if found := re.search(pattern, text, re.MULTILINE):
            return f" Line {len(text[: found.end()].splitlines())} {remedy}."
    return ""


def read_mapping(path: Path, name: str) -> YamlMap:
    first, *others = parse_mappings(read_text(path, name), name) or [YamlMap(f"{name}:1")]
    if others:
        raise InputError(f"{others[0].origin}: a second YAML document. Give each document its own file.")
    return first


class _Builder:
    """Builds values from parser events, so that a limit stops the work as soon as it is passed."""

    def __init__(self, text: str, name: str) -> None:
        self.text = text
        self.events = limited_events(text, name)
        self.name = name
        self.anchors: dict[str, Any] = {}

    def documents(self) -> Iterator[YamlMap]:
        for event in self.events:
            if isinstance(event, yaml.NodeEvent) and (value := self.node(event)) is not None:
                if not isinstance(value, YamlMap):
                    slip = pasting_slip(self.text)
                    raise InputError(f"{self.at(event)}: expected a mapping of `key: value` lines.{slip}")
                yield value

    def at(self, event: Any) -> str:
        return f"{self.name}:{event.start_mark.line + 1}"

    def node(self, event: Any) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise InputError(f"{self.at(event)}: alias *{event.anchor} names no complete anchor above it.")
            return self.anchors[event.anchor]
        if isinstance(event, yaml.ScalarEvent):
            value = self.scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self.events), yaml.SequenceEndEvent):
                value.append(self.node(item))
        else:
            value = self.mapping(event)
        if event.anchor:
            self.anchors[event.anchor] = value
        return value

    def scalar(self, event: Any) -> Any:
        if event.tag in _TYPED_TAGS or (event.tag is None and not event.style):
            return plain_scalar(event.value)
        if event.tag in (None, "!", "tag:yaml.org,2002:str"):
            return event.value
        raise InputError(f"{self.at(event)}: the YAML tag {event.tag} is not supported. Write a plain value.")

    def mapping(self, start: Any) -> YamlMap:
        result, inherited = YamlMap(self.at(start)), []
        while not isinstance(key := next(self.events), yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent):
                raise InputError(f"{self.at(key)}: a key must be plain text.")
            event = next(self.events)
            value = self.node(event)
            if key.value == "<<" and not key.style:
                inherited += value if isinstance(value, list) else [value]
                continue
            if key.value in result:
                raise InputError(f"{self.at(key)}: key {key.value!r} is repeated; see {result.where(key.value)}.")
            result[key.value], result.origins[key.value] = value, self.at(key)
            if isinstance(event, yaml.ScalarEvent):
                result.typed[key.value] = event.value
        for parent in inherited:
            if not isinstance(parent, YamlMap):
                raise InputError(f"{result.origin}: `<<` needs a mapping or a list of mappings.")
            for name in [key for key in parent if key not in result]:
                result[name], result.origins[name] = parent[name], parent.where(name)
                if name in parent.typed:
                    result.typed[name] = parent.typed[name]
        return result
