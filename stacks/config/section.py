"""How a setting of the stack file is defined, and what a blank one means."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator
from pydantic.alias_generators import to_camel
from pydantic.fields import FieldInfo
from pydantic_core import PydanticCustomError

Effect = Literal["harmless", "restarts", "replaces", "deletes", "refused"]


UNSAFE_BLANK = "unsafe_blank"


def setting(effect: Effect, description: str, default: Any = ..., *, if_blank: str = "", **limits: Any) -> Any:
    """Define a setting of the stack file. `effect` is what an edit of the setting does to running GPU nodes.

    Give `if_blank` where the default costs money, opens access or drops a safeguard. It ends the sentence "It is
    empty, ...", with which a blank is then refused.
    """
    return Field(default, description=description, json_schema_extra={"effect": effect, "if_blank": if_blank}, **limits)


class Section(BaseModel):
    """A blank setting means its default, at any depth.

    A blank entry of a map, such as a pool or a tag, is no setting and has no default, so its type refuses it.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, alias_generator=to_camel)

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        harmless = {info.alias for info in cls.model_fields.values() if not _if_blank(info)}
        return {key: value for key, value in given.items() if value is not None or key not in harmless}

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_unsafe_blank(cls, value: Any, info: ValidationInfo) -> Any:
        """An unset variable in a template leaves such a blank."""
        is_blank = value is None or (isinstance(value, str) and not value.strip())
        if is_blank and (effect := _if_blank(cls.model_fields[info.field_name or ""])):
            raise PydanticCustomError(UNSAFE_BLANK, "{effect}", {"effect": effect})
        return value


def _if_blank(info: FieldInfo) -> str:
    return str(info.json_schema_extra.get("if_blank", "")) if isinstance(info.json_schema_extra, dict) else ""
