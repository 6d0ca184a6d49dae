"""What a searchable setting can be in a study: one value, a list of choices, or a range."""

from dataclasses import dataclass
from typing import Any

from reca_search.errors import InputError
from reca_search.keys import JsonSchema, Key, read_mapping, read_scalar, scalar_schema, under
from reca_search.settings import Choice, Scalar, Setting, quoted

_FLAG = Choice(False, (False, True))


@dataclass(frozen=True)
class Range:
    """Every number from `low` to `high`."""

    low: float
    high: float
    log: bool = False
    integer: bool = False

    def __contains__(self, value: object) -> bool:
        return isinstance(value, int | float) and self.low <= value <= self.high


Domain = Range | tuple[Scalar, ...]


def is_fixed(domain: Domain) -> bool:
    return isinstance(domain, tuple) and len(domain) == 1


def default_in(domain: Domain, default: Any) -> Scalar:
    """The default where the domain has it, else the first choice or the nearer end of the range.

    A word such as `shared` has no nearer end, and gives the middle.
    """
    if isinstance(domain, tuple):
        return default if default in domain else domain[0]
    if isinstance(default, str):
        middle = (domain.low * domain.high) ** 0.5 if domain.log else (domain.low + domain.high) / 2
        return round(middle) if domain.integer else middle
    return domain.low if default is None else min(max(default, domain.low), domain.high)


def read_domain(setting: Setting, value: Any) -> Domain:
    """A scalar fixes the setting, a list gives choices, and `{low, high, log}` gives a range."""
    if isinstance(value, dict) and not isinstance(setting, Choice):
        return _read_range(setting, value)
    if not isinstance(value, list):
        return (read_scalar(setting, value),)
    choices: list[Scalar] = []
    for index, item in enumerate(value):
        with under(index):
            if (choice := read_scalar(setting, item)) in choices:
                raise InputError(f"{quoted(item)} is listed twice; give each choice once")
        choices.append(choice)
    if not choices:
        raise InputError(f"the list is empty; expected {setting}, or a list of such values")
    return tuple(choices)


def _read_range(setting: Setting, value: Any) -> Domain:
    read: dict[str, Any] = {}
    for name, item in read_mapping(value, ("low", "high", "log")).items():
        with under(name):
            read[name] = read_scalar(_FLAG if name == "log" else setting, item)
    if not all(type(read.get(end)) in (int, float) for end in ("low", "high")):
        raise InputError("a range needs both low and high, as numbers")
    span = Range(**read, integer=type(read["low"]) is type(read["high"]) is int)
    if span.low > span.high:
        raise InputError(f"low ({span.low:g}) is above high ({span.high:g})")
    if span.log and span.low <= 0:
        raise InputError(f"a log range needs a low above 0, not {span.low:g}")
    return (span.low,) if span.low == span.high else span


def write_domain(domain: Domain) -> Any:
    """A domain as a study file has it."""
    if isinstance(domain, Range):
        return {"low": domain.low, "high": domain.high} | ({"log": True} if domain.log else {})
    return domain[0] if len(domain) == 1 else list(domain)


def describe_domain(domain: Domain) -> str:
    if isinstance(domain, Range):
        return f"{domain.low:g} to {domain.high:g}{' (log)' if domain.log else ''}"
    return " | ".join(f"{each:g}" if isinstance(each, float) else str(each) for each in domain)


def mapping_schema(properties: JsonSchema, **more: Any) -> JsonSchema:
    closed = {"type": ["object", "null"], "additionalProperties": False}
    return {**closed, "properties": properties, **more}


def domain_schema(setting: Setting) -> JsonSchema:
    one = scalar_schema(setting)
    forms = [one, {"type": "array", "items": one, "minItems": 1, "uniqueItems": True}]
    if not isinstance(setting, Choice):
        ends = {"low": one, "high": one, "log": {"type": "boolean"}}
        forms.append(mapping_schema(ends, required=["low", "high"]))
    return {"anyOf": forms}


def searchable(meaning: str, setting: Setting) -> Key:
    return Key(
        meaning, lambda value, _: read_domain(setting, value), domain_schema(setting), write_domain
    )
