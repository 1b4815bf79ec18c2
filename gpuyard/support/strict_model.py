"""A base for models that people write in Python and that gpuyard also stores as JSON."""

from collections.abc import Iterator
from typing import Any, Self

from pydantic import BaseModel, ValidationError, ValidationInfo, model_validator

from gpuyard.errors import InputError, Problem, suggest


class StrictModel(BaseModel, frozen=True):
    """Python callers get every unknown or bad argument in one error. JSON may contain fields of a later release."""

    def inconsistencies(self) -> Iterator[tuple[str, str, str]]:
        """Arguments that are valid alone but conflict. Yields the argument's name, what is wrong, and the remedy."""
        yield from ()

    @model_validator(mode="wrap")
    @classmethod
    def _strict_in_python(cls, given: Any, build: Any, info: ValidationInfo) -> Self:
        if info.mode == "json" or not isinstance(given, dict):
            return build(given)
        found = [
            (key, "unknown argument.", suggest(str(key), cls.model_fields))
            for key in given
            if key not in cls.model_fields
        ]
        model = None
        try:
            model = build(given)
            found += model.inconsistencies()
        except ValidationError as error:
            for item in error.errors():
                what = "missing." if item["type"] == "missing" else f"{item['input']!r:.80} is refused."
                found.append((".".join(map(str, item["loc"])), what, f"{item['msg']}."))
        if found or model is None:
            raise InputError(*(Problem(f"{cls.__name__}.{key}", what, remedy) for key, what, remedy in found))
        return model
