"""A study file as plain data, with the place that each key came from."""

import json
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reca_search.config.parsing import parse, plain_copy
from reca_search.errors import InputError
from reca_search.keys import KeyPath
from reca_search.settings import quoted, spelling, user_path

MAX_BYTES = 64 * 1024
# What web pages and word processors put in place of a space, before any comment on its line.
_ODD_SPACE = re.compile(r"([^#]*?)([\u00a0\u2000-\u200b\u202f\u3000])")


def _by_name(listed: Any, source: str) -> dict[str, Any]:
    """A name, or a list of names and mappings, as one mapping."""
    entries: dict[str, Any] = {}
    for item in listed if isinstance(listed, list) else [listed]:
        for name, settings in item.items() if isinstance(item, dict) else [(str(item), None)]:
            if name in entries:
                raise InputError(f"{source}: {name} is listed twice; set the whole list instead")
            entries[name] = settings
    return entries


def _spelled(path: KeyPath) -> KeyPath:
    return tuple(spelling(part) if isinstance(part, str) else part for part in path)


class Document:
    """The keys and values of a study file or of a mapping, after any `--set`."""

    def __init__(self, source: str | Path | Mapping[str, Any]) -> None:
        self._lines: dict[KeyPath, int] = {}
        self._overridden: list[KeyPath] = []
        self._odd_space = ""
        self.path = None if isinstance(source, Mapping) else user_path(source)
        self.name = self.path.stem if self.path else "study"
        self.values = self._read(self.path) if self.path else plain_copy(source)

    def _read(self, path: Path) -> Any:
        try:
            with path.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise InputError(f"cannot read the study file {path}: {error.strerror}") from None
        if len(content) > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES // 1024} KiB, the limit for a study file")
        text = content.decode(json.detect_encoding(content), "replace")
        for number, line in enumerate(text.split("\n"), 1):
            if odd := _ODD_SPACE.match(line):
                what = f"a {unicodedata.name(odd[2]).lower()} (U+{ord(odd[2]):04X})"
                self._odd_space = f". Line {number} has {what}; type a plain space there"
                # Elsewhere it may be part of a name, but as an indent it changes what keys mean.
                if not odd[1].strip() and line[odd.end() :].partition("#")[0].strip():
                    raise InputError(
                        f"{path}, line {number}: it is indented with {what}; use spaces"
                    )
        try:
            values, self._lines = parse(content, str(path), numbered=True)
        except InputError as error:
            raise InputError(f"{error}{self._odd_space}") from None
        if not isinstance(values, dict):
            raise self.blame((), "expected keys, at least data.dataset and model")
        return values

    def get(self, name: str) -> Any:
        """The value of a top-level key, however it is spelled."""
        return next((value for key, value in self.values.items() if spelling(key) == name), None)

    def with_defaults(self, defaults: Mapping[str, Any]) -> dict[str, Any]:
        """The values to check. Keys that begin with x- are the user's own, to hold YAML anchors."""
        given = {key: value for key, value in self.values.items() if not key.startswith("x-")}
        return given | {key: value for key, value in defaults.items() if self.get(key) is None}

    def override(self, dotted: str, value: Any, lists: Mapping[str, Any]) -> None:
        """Set one key, or with None remove it.

        `lists` has the default of each key under which entries are listed by name.
        """
        key: KeyPath = ()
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
                parent[name] = _by_name(plain_copy(listed), f"--set {dotted}")
            elif not isinstance(parent.get(name), dict):
                if key and name not in parent:
                    self._overridden.append(
                        _spelled((*key, name))
                    )  # a new entry, whose name may be a path
                parent[name] = {}
            parent, key = parent[name], (*key, name)
        self._overridden.append(_spelled((*key, name)))
        if value is None and name in parent:
            del parent[name]
        elif value is None and len(key) == 1 and spelling(str(key[0])) in lists:
            raise InputError(
                f"--set {dotted}: there is no such entry; there are {', '.join(parent)}"
            )
        else:
            parent[name] = plain_copy(value)

    def _is_overridden(self, path: KeyPath) -> bool:
        return any(_spelled(path[: len(each)]) == each for each in self._overridden)

    def base(self, path: KeyPath) -> Path:
        """The folder to which a file's name under these keys is relative."""
        if self.path is None or self._is_overridden(path):
            return Path.cwd()
        return self.path.absolute().parent

    def blame(self, path: KeyPath, message: str) -> InputError:
        """The error, with the file, the line and the keys before it."""
        key = _spelled(path)
        lines = [self._lines[key[:end]] for end in range(len(key) + 1) if key[:end] in self._lines]
        made = key not in self._lines and any(each[: len(key)] == key for each in self._overridden)
        if self._is_overridden(path) or (key and made):
            where = "--set "
        else:
            where = f"{self.path}, line {lines[-1] if lines else 1}: " if self.path else ""
            message += self._odd_space
        dotted = ".".join(part for part in path if isinstance(part, str))
        return InputError(f"{where}{dotted}: {message}" if dotted else where + message)


def parse_assignment(assignment: str) -> tuple[str, Any]:
    """The dotted key and the YAML value of `KEY=VALUE`."""
    key, equals, value = assignment.partition("=")
    if not (key.strip() and equals and value.strip()):
        raise InputError(f"--set {quoted(assignment)}: expected KEY=VALUE, as in search.trials=8")
    text = value.encode(errors="surrogateescape")
    return key.strip(), parse(text, f"--set {key}", numbered=False)[0]
