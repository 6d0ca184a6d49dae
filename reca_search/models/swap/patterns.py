"""Which modules `include` and `exclude` name."""

import difflib
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from reca_search.errors import InputError


def covers(patterns: Iterable[str], name: str) -> bool:
    """Whether a pattern matches the module, or one that it lies in."""
    parts = name.split(".")
    outer = [".".join(parts[:length]) for length in range(len(parts) + 1)]
    return any(_matches(pattern, each) for pattern in patterns for each in outer)


def singles_out(patterns: Iterable[str], name: str) -> bool:
    """Whether a pattern matches the module itself, and none that it lies in."""
    parent = name.rpartition(".")[0]
    return any(_matches(pattern, name) and not covers([pattern], parent) for pattern in patterns)


def check_patterns(option: str, patterns: Iterable[str], names: Collection[str]) -> None:
    """Refuse a pattern that matches none of `names`."""
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise InputError(f"{option} takes the names of modules, not a {type(pattern).__name__}")
        if not any(_matches(pattern, name) for name in names):
            near = [f"*.{pattern}"] if any(name.endswith(f".{pattern}") for name in names) else []
            near = near or difflib.get_close_matches(pattern, names, n=1)
            hint = f" (did you mean {near[0]}?)" if near else ""
            outermost = [name for name in names if name and "." not in name]
            raise InputError(
                f"{option}: no module is named {pattern!r}{hint}. Names are those of "
                f"named_modules(), and start with {', '.join(outermost[:12])}"
            )


def _matches(pattern: str, name: str) -> bool:
    return pattern == name or fnmatchcase(name, pattern)
