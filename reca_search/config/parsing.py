"""YAML as plain data, within limits, or else one line that says what is wrong with it."""

import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events, nodes
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from reca_search.errors import InputError
from reca_search.keys import KeyPath
from reca_search.settings import quoted, spelling
from reca_search.user_code.sources import name_in_study

MAX_DEPTH = 16
MAX_VALUES = 5_000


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


def _lines(node: nodes.Node | None, key: KeyPath = ()) -> Iterator[tuple[KeyPath, int]]:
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
                yield (*key, spelling(name.value)), name.start_mark.line + 1
                yield from _lines(value, (*key, spelling(name.value)))


def plain_copy(value: Any) -> Any:
    """A copy in YAML's own types. No two keys share a value, so that `--set` changes only one."""
    if isinstance(value, Mapping):
        return {str(plain_copy(key)): plain_copy(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain_copy(item) for item in value]
    if callable(value):  # a class or function, in a study that is given from Python
        return name_in_study(value)
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        return value.tolist()
    return str(value) if isinstance(value, Path) else value


def parse(text: bytes, source: str, numbered: bool) -> tuple[Any, dict[KeyPath, int]]:
    """The values and each key's line, by its spelling.

    An error names `source`, and if `numbered` the line.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            _refuse_oversized(text)
            lines = dict(_lines(YAML(typ="safe", pure=True).compose(text)))
            return plain_copy(YAML(typ="safe", pure=True).load(text)), lines
    except MarkedYAMLError as error:
        where = f"{source}, line {error.problem_mark.line + 1}" if numbered else source
        problem = " ".join(filter(None, [error.context, error.problem])).split("\n")[0]
        if "'\\t'" in problem:
            problem = "a tab is not allowed here; indent with spaces"
        elif error.context_mark and error.context_mark.line < error.problem_mark.line:
            problem += f" (begun on line {error.context_mark.line + 1})"
        raise InputError(f"{where}: {problem}") from None
    except YAMLError as error:
        problem = str(error).split("\n")[0]
        raise InputError(f"{source}: {problem}; save it as plain UTF-8 text") from None
    except ValueError as error:  # such as a date with a thirteenth month
        raise InputError(f"{source}: {error}") from None
    except (LookupError, AssertionError, OverflowError):  # ruamel's, with no message to pass on
        raise InputError(f"{source}: a !!tag, a \\U escape or the %YAML line is wrong") from None
