"""A study file as plain data, with the place that each key came from."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from reca_search.config.parsing import Key, PlacedError, parse, unshared
from reca_search.errors import InputError
from reca_search.settings import quoted, spelling

MAX_BYTES = 64 * 1024


def _by_name(listed: Any, source: str) -> dict[str, Any]:
    """A name, or a list of names and mappings, as one mapping."""
    entries: dict[str, Any] = {}
    for item in listed if isinstance(listed, list) else [listed]:
        for name, settings in item.items() if isinstance(item, dict) else [(str(item), None)]:
            if name in entries:
                raise InputError(f"{source}: {name} is listed twice; set the whole list instead")
            entries[name] = settings
    return entries


class Document:
    """The keys and values of a study file, after any `--set`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                text = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise InputError(f"cannot read the study file {path}: {error.strerror}") from None
        if len(text) > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES // 1024} KiB, the limit for a study file")
        self.values, self._lines = parse(text, str(path), numbered=True)
        if not isinstance(self.values, dict):
            raise InputError(f"{path}, line 1: expected keys, at least data.dataset and model")
        self._overridden: list[Key] = []

    def override(self, dotted: str, value: Any, lists: Mapping[str, Any]) -> None:
        """Set one key, or with None remove it.

        `lists` has the default of each key under which entries are listed by name.
        """
        key: Key = ()
        parent, rest = self.values, dotted
        while True:
            # A key such as `../mine.py:Snake` has dots of its own.
            whole = [name for name in parent if "." in name and f"{rest}.".startswith(f"{name}.")]
            name = whole[0] if whole else re.split(r"\.(?!py:)", rest)[0]
            rest = rest[len(name) + 1 :]
            known = [*parent, *([] if key else lists)]
            name = next((each for each in known if spelling(each) == spelling(name)), name)
            if not rest:
                break
            if not key and (section := spelling(name)) in lists:
                listed = lists[section] if parent.get(name) is None else parent[name]
                parent[name] = _by_name(unshared(listed), f"--set {dotted}")
            elif not isinstance(parent.get(name), dict):
                if key and name not in parent:
                    self._overridden.append((*key, name))  # a new entry, whose name may be a path
                parent[name] = {}
            parent, key = parent[name], (*key, name)
        self._overridden.append((*key, name))
        if value is None and name in parent:
            del parent[name]
        elif value is None and len(key) == 1 and spelling(str(key[0])) in lists:
            raise InputError(
                f"--set {dotted}: there is no such entry; there are {', '.join(parent)}"
            )
        else:
            parent[name] = unshared(value)

    def _is_overridden(self, key: Key) -> bool:
        return any(key[: len(each)] == each for each in self._overridden)

    def base(self, key: Key) -> Path:
        """The folder to which a path under `key` is relative."""
        return Path.cwd() if self._is_overridden(key) else self.path.absolute().parent

    @contextmanager
    def at(self, key: Key) -> Iterator[None]:
        """Put the file, the line and the key before any complaint that the block raises."""
        try:
            yield
        except PlacedError:
            raise
        except InputError as error:
            dotted = ".".join(part for part in key if isinstance(part, str))
            known = [key[:end] for end in range(len(key), 0, -1) if key[:end] in self._lines]
            made = key not in self._lines and any(o[: len(key)] == key for o in self._overridden)
            where = f"{self.path}, line {self._lines[known[0]] if known else 1}:"
            if self._is_overridden(key) or (key and made):
                where = "--set"
            raise PlacedError(f"{where} {dotted}: {error}") from None


def parse_assignment(assignment: str) -> tuple[str, Any]:
    """The dotted key and the YAML value of `KEY=VALUE`."""
    key, equals, value = assignment.partition("=")
    if not (key.strip() and equals and value.strip()):
        raise InputError(f"--set {quoted(assignment)}: expected KEY=VALUE, as in search.trials=8")
    text = value.encode(errors="surrogateescape")
    return key.strip(), parse(text, f"--set {key}", numbered=False)[0]
