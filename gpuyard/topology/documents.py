"""Split the JSON or YAML that a command printed into its documents."""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from gpuyard.errors import InputError
from gpuyard.support.yaml_limits import LOADER, limited_events

EXPECTED = "Give the output of `kubectl get nodes -o json`, or of `aws ec2 describe-instance-topology --output json`."
_NOT_SPACE = re.compile(r"\S")
# YAML takes many times the memory of JSON to read.
_MAX_YAML = 32 * 2**20


def documents(text: str, file: str) -> Iterator[Any]:
    """Yield each document, whether the documents are concatenated or in one array."""
    first = _NOT_SPACE.search(text)
    try:
        for document in _json(text) if first and first[0] in "{[" else _yaml(text, file):
            yield from document if isinstance(document, list) else [document]
    except json.JSONDecodeError as error:
        raise InputError(f"{file}:{error.lineno}: this is not JSON: {error.msg}. {EXPECTED}") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{file}:{mark.line + 1}" if mark else file
        raise InputError(f"{place}: this is neither JSON nor YAML. {EXPECTED}") from None


def _json(text: str) -> Iterator[Any]:
    decoder, end = json.JSONDecoder(), 0
    while start := _NOT_SPACE.search(text, end):
        document, end = decoder.raw_decode(text, start.start())
        yield document


def _yaml(text: str, file: str) -> Iterator[Any]:
    if len(text) > _MAX_YAML:
        raise InputError(f"{file}: larger than the limit of {_MAX_YAML // 2**20} MiB for YAML. {EXPECTED}")
    for event in limited_events(text, file, max_nodes=_MAX_YAML, max_characters=_MAX_YAML):
        # Aliases can multiply a small file, and kubectl prints none.
        if isinstance(event, yaml.AliasEvent):
            raise InputError(f"{file}:{event.start_mark.line + 1}: YAML aliases are not read. Write the value out.")
    loader = LOADER(text)
    while loader.check_node():
        root: Any = loader.get_node()
        # Pages that were appended to one file repeat their keys, and YAML would keep only the last page.
        seen = set()
        for key, _ in root.value if isinstance(root, yaml.MappingNode) else ():
            if key.value in seen:
                raise InputError(f"{file}:{key.start_mark.line + 1}: a key is repeated. Put --- between the pages.")
            seen.add(key.value)
        if (document := loader.construct_document(root)) is not None:
            yield document
