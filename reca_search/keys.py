"""What the study file's sections are made of. One `Key` gives a value's check, schema and text."""

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationInfo, model_validator
from pydantic_core import core_schema

from reca_search.errors import InputError
from reca_search.settings import Choice, Number, Scalar, Setting, match, quoted

KeyPath = tuple[str | int, ...]
JsonSchema = dict[str, Any]


class KeyedError(InputError):
    """A mistake, with the keys that lead to it."""

    def __init__(self, message: str, path: KeyPath) -> None:
        super().__init__(message)
        self.path = path


@contextmanager
def under(*path: str | int) -> Iterator[None]:
    """Place any mistake that the block finds under these keys."""
    try:
        yield
    except InputError as error:
        raise KeyedError(str(error), path + getattr(error, "path", ())) from None


def read_mapping(value: Any, known: Collection[str], kind: str = "key") -> dict[str, Any]:
    """A mapping's entries under the known names that they spell."""
    if value is not None and not isinstance(value, dict):
        allowed = f"the keys {', '.join(known)}" if known else "no settings"
        raise InputError(f"{quoted(value)} is not allowed; expected {allowed}")
    found = {}
    for name, item in (value or {}).items():
        with under(name):
            found[match(name, known, kind)] = item
    return found


def read_scalar(setting: Setting, value: Any) -> Scalar:
    """One checked value. A number in quotes is still a number."""
    if isinstance(setting, Number) and isinstance(value, str):
        with suppress(ValueError):
            value = float(value)
    return setting.check(value.strip() if isinstance(value, str) else value)


def scalar_schema(setting: Setting) -> JsonSchema:
    if not isinstance(setting, Number):
        options = getattr(setting, "options", ())
        return {"enum": list(options)} if options else {"type": "string"}
    lowest = "exclusiveMinimum" if setting.exclusive else "minimum"
    limits = {lowest: setting.low, "maximum": setting.high}
    finite = {name: limit for name, limit in limits.items() if math.isfinite(limit)}
    number = {"type": "integer" if setting.integer else "number", **finite}
    word = isinstance(setting.default, str)
    return {"anyOf": [number, {"const": setting.default}]} if word else number


@dataclass(frozen=True, eq=False)
class Key:
    """Annotates a section's field: how its value is read, described to editors and written."""

    meaning: str
    read: Callable[[Any, ValidationInfo], Any]
    schema: JsonSchema
    write: Callable[[Any], Any] = lambda value: value

    def __get_pydantic_core_schema__(self, *_: Any) -> core_schema.CoreSchema:
        return core_schema.with_info_plain_validator_function(
            lambda value, info: None if value is None else self.read(value, info),
            serialization=core_schema.plain_serializer_function_ser_schema(
                self.write, info_arg=False, when_used="unless-none"
            ),
        )

    def __get_pydantic_json_schema__(self, *_: Any) -> JsonSchema:
        return {"description": self.meaning, **self.schema}


def scalar(meaning: str, setting: Setting) -> Key:
    return Key(meaning, lambda value, _: read_scalar(setting, value), scalar_schema(setting))


def count(meaning: str, low: int, high: float = math.inf) -> Key:
    return scalar(meaning, Number(low, low, high, integer=True))


def one_of(meaning: str, *options: Scalar) -> Key:
    return scalar(meaning, Choice(options[0], options))


class Section(BaseModel):
    """Keys of a study file. They match whatever their case, and an empty one has its default."""

    model_config = ConfigDict(frozen=True, extra="forbid", validate_default=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _spell_keys(cls, given: Any) -> dict[str, Any]:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        return {key: item for key, item in read_mapping(given, known).items() if item is not None}
