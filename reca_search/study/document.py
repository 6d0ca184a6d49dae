"""A study file as plain data, with the place that each key came from."""

import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events, nodes
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from reca_search.errors import InputError
from reca_search.settings import quoted, spelling

MAX_BYTES = 64 * 1024
MAX_DEPTH = 16
MAX_VALUES = 5_000

Key = tuple[str | int, ...]


class PlacedError(InputError):
    """An error that already names its file, line and key."""


def _refuse_oversized(text: bytes) -> None:
    """Count values as aliases would expand them, without expanding any."""
    sizes: dict[str, tuple[int, int]] = {}  # each anchor's values and depth
    opened: list[tuple[str | None, int]] = []  # each open collection's anchor, and values before it
    deepest: list[int] = []
    count = 0
    for event in YAML(typ="safe", pure=True).parse(text):
        size, depth = 0, 0
        if isinstance(event, events.AliasEvent):
            recursive = any(anchor == event.anchor for anchor, _ in opened)
            size, depth = (0, MAX_DEPTH + 1) if recursive else sizes.get(event.anchor, (1, 0))
        elif isinstance(event, events.ScalarEvent):
            size = 1
        elif isinstance(event, events.CollectionStartEvent):
            opened.append((event.anchor, count))
            deepest.append(0)
            size = 1
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before = opened.pop()
            depth = deepest.pop() + 1
            if anchor:
                sizes[anchor] = (count - before, depth)
        count += size
        if deepest:
            deepest[-1] = max(deepest[-1], depth)
        if count > MAX_VALUES or len(opened) + depth > MAX_DEPTH:
            limits = f"over {MAX_VALUES:,} values or {MAX_DEPTH} levels, counting aliases"
            raise MarkedYAMLError(problem=limits, problem_mark=event.start_mark)


def _lines(node: nodes.Node | None, key: Key = ()) -> Iterator[tuple[Key, int]]:
    if isinstance(node, nodes.SequenceNode):
        for index, item in enumerate(node.value):
            yield (*key, index), item.start_mark.line + 1
            yield from _lines(item, (*key, index))
    elif isinstance(node, nodes.MappingNode):
        seen = set()
        for name, value in node.value:
            if not isinstance(name, nodes.ScalarNode) or spelling(name.value) in seen:
                problem = "a key must be a plain name"
                if isinstance(name, nodes.ScalarNode):
                    problem = f"the key {quoted(name.value)} is repeated; give it once"
                raise MarkedYAMLError(problem=problem, problem_mark=name.start_mark)
            seen.add(spelling(name.value))
            if name.value == "<<":
                for merged in value.value if isinstance(value, nodes.SequenceNode) else [value]:
                    yield from _lines(merged, key)
            else:
                yield (*key, name.value), name.start_mark.line + 1
                yield from _lines(value, (*key, name.value))


def _unshared(value: Any) -> Any:
    """A copy in which no two keys share an alias's value, so that `--set` changes only one."""
    if isinstance(value, Mapping):
        return {str(key): _unshared(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_unshared(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def _parse(text: bytes, source: str, numbered: bool) -> tuple[Any, dict[Key, int]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            _refuse_oversized(text)
            lines = dict(_lines(YAML(typ="safe", pure=True).compose(text)))
            return _unshared(YAML(typ="safe", pure=True).load(text)), lines
    except MarkedYAMLError as error:
        where = f"{source}, line {error.problem_mark.line + 1}" if numbered else source
        problem = " ".join(filter(None, [error.context, error.problem])).split("\n")[0]
        if "'\\t'" in problem:
            problem = "a tab is not allowed here; indent with spaces"
        elif error.context_mark and error.context_mark.line < error.problem_mark.line:
            problem += f" (begun on line {error.context_mark.line + 1})"
        raise PlacedError(f"{where}: {problem}") from None
    except YAMLError as error:
        problem = str(error).split("\n")[0]
        raise PlacedError(f"{source}: {problem}; save it as plain UTF-8 text") from None
    except ValueError as error:  # such as a date with a thirteenth month
        raise PlacedError(f"{source}: {error}") from None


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
        self.values, self._lines = _parse(text, str(path), numbered=True)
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
                parent[name] = _by_name(_unshared(listed), f"--set {dotted}")
            elif not isinstance(parent.get(name), dict):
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
            parent[name] = _unshared(value)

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
    return key.strip(), _parse(text, f"--set {key}", numbered=False)[0]
