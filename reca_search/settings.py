"""What values a setting may take, and how a user's names and paths are read.

Nothing here imports torch, so that a study file is checked at once.
"""

import difflib
import math
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reca_search.errors import InputError

Scalar = bool | int | float | str


@dataclass(frozen=True)
class Number:
    """A numeric setting from `low` to `high`. With `exclusive`, `low` itself is not allowed.

    A `default` that is a word, such as `shared`, is allowed beside the numbers.
    """

    default: float | str
    low: float = -math.inf
    high: float = math.inf
    exclusive: bool = False
    integer: bool = False
    why: str = ""  # for a limit that the user may not expect

    def __str__(self) -> str:
        limits = []
        if self.low > -math.inf:
            limits.append(f"{'above' if self.exclusive else 'of at least'} {self.low:,.10g}")
        if self.high < math.inf:
            limits.append(f"up to {self.high:,.10g}")
        kind = f"{'a whole number' if self.integer else 'a number'} {' and '.join(limits)}".strip()
        if isinstance(self.default, str):
            kind += f", or {self.default}"
        return f"{kind}, {self.why}" if self.why else kind

    def check(self, value: object) -> Scalar:
        """Return `value` in this setting's own type, or say what is allowed."""
        if isinstance(value, str) and spelling(value) == self.default:
            return self.default
        if (
            isinstance(value, bool)
            or not isinstance(value, int | float)
            or not abs(value) < 1e308
            or not self.low <= value <= self.high
            or (self.exclusive and value == self.low)
            or (self.integer and value != int(value))
        ):
            raise InputError(f"{quoted(value)} is not allowed; expected {self}")
        return int(value) if self.integer else float(value)


@dataclass(frozen=True)
class Choice:
    """A setting that is one of `options`, or any text if there are none."""

    default: Scalar
    options: tuple[Scalar, ...] = ()

    def __str__(self) -> str:
        if not self.options:
            return "text"
        return "one of " + ", ".join(str(option).lower() for option in self.options)

    def check(self, value: object) -> Scalar:
        """Return the option that `value` spells, or say what is allowed."""
        if isinstance(value, str) and not self.options:
            return value
        if isinstance(self.default, bool) and isinstance(value, str):
            # YAML 1.2 leaves these as text, but people write them for true and false.
            value = {"yes": True, "on": True, "no": False, "off": False}.get(value.lower(), value)
        for option in self.options:
            if spelling(str(option)) == spelling(str(value)) and (
                isinstance(option, str) or isinstance(value, str) or option == value
            ):
                return option
        raise InputError(f"{quoted(value)} is not allowed; expected {self}")


@dataclass(frozen=True)
class Required:
    """An argument of a user's that has no default, and so no known type.

    It must be given unless we have a `default` for it. `advice` says what else it could be.
    """

    advice: str = ""
    default: Scalar | None = None

    def __str__(self) -> str:
        return "a number, a flag or text"

    def check(self, value: object) -> Scalar:
        """Return `value`, if it is a scalar."""
        if isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value)):
            return value
        raise InputError(f"{quoted(value)} is not allowed; expected {self}")


Setting = Number | Choice | Required


def quoted(value: object) -> str:
    """A value as an error message shows it."""
    text = "nothing" if value is None else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def counted(count: int, noun: str) -> str:
    """`1 trial`, `2 trials`."""
    return f"{count} {noun}{'s' * (count != 1)}"


def spelling(name: str) -> str:
    """A name without the case and separators in which its usual spellings differ."""
    return re.sub(r"[\s_-]", "", name).lower()


def match(name: str, known: Collection[str], kind: str, other: str = "") -> str:
    """The known name that `name` spells, such as resnet32 for ResNet-32.

    `other` is what else the caller would have taken.
    """
    spellings = {spelling(each): each for each in known}
    if spelling(name) in spellings:
        return spellings[spelling(name)]
    near = difflib.get_close_matches(spelling(name), spellings, n=1)
    hint = f" (did you mean {spellings[near[0]]}?)" if near else ""
    allowed = f"allowed: {', '.join(known)}" if known else "none is allowed here"
    raise InputError(f"unknown {kind} {quoted(name)}{hint}; {allowed}{other and f', or {other}'}")


def user_path(path: str | Path) -> Path:
    """A path with `~` expanded as a shell does: `~photos`, which names no user, stays as it is."""
    if "\0" in str(path):
        raise InputError(f"{quoted(str(path))} is not a path")
    return Path(os.path.expanduser(path))  # noqa: PTH111  (pathlib raises for an unknown user)


def resolve(settings: Mapping[str, Setting], given: Mapping[str, object]) -> dict[str, Scalar]:
    """Every setting's value: the given one, checked, or else the default."""
    values: dict[str, Any] = {name: setting.default for name, setting in settings.items()}
    for key, value in given.items():
        name = match(key, settings, "setting")
        try:
            values[name] = settings[name].check(value)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    for name, setting in settings.items():
        if isinstance(setting, Required) and values[name] is None:
            raise InputError(
                f"the argument `{name}` has no default, so it needs a value, as in "
                f"{{{name}: 1}}. {setting.advice}".strip()
            )
    return values
