"""Reads one value of a study file: a scalar, a list of choices, a range or a duration."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from reca_search.config.document import Document
from reca_search.config.parsing import Key
from reca_search.config.schema import FLAG, Field
from reca_search.config.study import Domain, Range
from reca_search.errors import InputError
from reca_search.settings import Number, Scalar, Setting, match, quoted

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = r"(\d+(?:\.\d+)?) ?(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?) ?"


def members(
    document: Document, key: Key, value: Any, known: Collection[str], kind: str = "key"
) -> dict[str, tuple[Key, Any]]:
    """A mapping's entries under their proper names, each with its place in the document."""
    with document.at(key):
        if value is not None and not isinstance(value, dict):
            allowed = f"the keys {', '.join(known)}" if known else "no settings"
            raise InputError(f"{quoted(value)} is not allowed; expected {allowed}")
    found = {}
    for name, item in (value or {}).items():
        with document.at((*key, name)):
            found[match(name, known, kind)] = ((*key, name), item)
    return found


def scalar(setting: Setting, value: Any) -> Scalar:
    """One checked value. A number in quotes is still a number."""
    if isinstance(setting, Number) and isinstance(value, str):
        with suppress(ValueError):
            value = float(value)
    return setting.check(value.strip() if isinstance(value, str) else value)


def domain(document: Document, key: Key, value: Any, setting: Setting) -> Domain:
    """A scalar fixes the setting, a list gives choices, and `{low, high, log}` gives a range."""
    with document.at(key):
        if isinstance(value, dict) and isinstance(setting, Number):
            return _range(document, key, value, setting)
        if not isinstance(value, list):
            return (scalar(setting, value),)
        choices: list[Scalar] = []
        for index, item in enumerate(value):
            with document.at((*key, index)):
                choice = scalar(setting, item)
                if choice in choices:
                    raise InputError(f"{quoted(item)} is listed twice; give each choice once")
                choices.append(choice)
        if not choices:
            raise InputError(f"the list is empty; expected {setting}, or a list of such values")
        return tuple(choices)


def _range(document: Document, key: Key, value: Any, setting: Number) -> Domain:
    read: dict[str, Any] = {}
    for name, (place, item) in members(document, key, value, ("low", "high", "log")).items():
        with document.at(place):
            read[name] = scalar(FLAG if name == "log" else setting, item)
    if not read.keys() >= {"low", "high"}:
        raise InputError("a range needs both low and high")
    span = Range(**read, integer=setting.integer)
    if span.low > span.high:
        raise InputError(f"low ({span.low:g}) is above high ({span.high:g})")
    if span.log and span.low <= 0:
        raise InputError(f"a log range needs a low above 0, not {span.low:g}")
    return (span.low,) if span.low == span.high else span


def _duration(value: Any) -> float:
    text = str(value).lower().strip()
    if not re.fullmatch(f"(?:{_DURATION})+", text):
        raise InputError(f"{quoted(value)} is not allowed; expected a time with a unit, as in 90m")
    parts = re.findall(r"([\d.]+) ?([smhd])", text)
    return sum(float(amount) * _SECONDS[unit] for amount, unit in parts)


def section(document: Document, key: Key, value: Any, fields: dict[str, Field]) -> dict[str, Any]:
    """Every field of a section: as given, or its default, or None if it is optional."""
    read: dict[str, Any] = {
        name: None if field.optional else field.setting.default for name, field in fields.items()
    }
    for name, (place, item) in members(document, key, value, fields).items():
        field = fields[name]
        if item is None or (field.kind == "auto" and str(item).lower() == "auto"):
            continue
        with document.at(place):
            if field.kind == "searchable":
                read[name] = domain(document, place, item, field.setting)
            else:
                read[name] = scalar(
                    field.setting, _duration(item) if field.kind == "duration" else item
                )
    return read
