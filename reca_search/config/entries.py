"""The lists under `model`, `space` and `baselines`: names with settings, and their labels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any

from reca_search.config.domains import (
    Domain,
    default_in,
    domain_schema,
    is_fixed,
    mapping_schema,
    read_domain,
    write_domain,
)
from reca_search.errors import InputError
from reca_search.keys import Key, KeyPath, read_mapping, under
from reca_search.settings import quoted, spelling
from reca_search.user_code.reference import LIBRARIES, CodeReference, is_reference
from reca_search.user_code.sources import read_code, sources_of

_OWN = rf"\.py:\w+$|^({'|'.join(LIBRARIES)}):"


@dataclass(frozen=True)
class Entry:
    """An activation family, a baseline or a model, with a domain for each of its settings."""

    key: str | CodeReference  # what it is: a registered name, or the user's code
    name: str  # what its parameters' names begin with; other code has another
    label: str  # for display: the name, and for a baseline its settings
    domains: Mapping[str, Domain]
    defaults: Mapping[str, Any]  # None where the user's code has none
    stated: frozenset[str] = field(compare=False)  # the settings that the study names


def code_folder(code: CodeReference) -> str:
    """Where a study folder keeps its copy of the code."""
    return f"code/{code.digest[:12]}"


def _listed(value: Any) -> Iterator[tuple[KeyPath, Any, Any]]:
    """Each name with its settings, from a name, a mapping, or a list of either."""
    for index, item in enumerate(value if isinstance(value, list | tuple) else [value]):
        path: KeyPath = (index,) if isinstance(value, list) else ()
        if isinstance(item, dict):
            yield from (((*path, name), name, settings) for name, settings in item.items())
        else:
            yield path, item, None


def _read_entry(found: Any, settings: Any, fixed: bool) -> Entry:
    defaults = {name: setting.default for name, setting in found.settings.items()}
    # A user's own class may have the name of one of ours.
    kind = f"key of the built-in {found.key}," if isinstance(found.key, str) else "key"
    given = read_mapping(settings, found.settings, kind)
    domains: dict[str, Domain] = {}
    for name, setting in found.settings.items():
        with under(name):
            if name not in given and setting.default is None:
                raise InputError(f"missing; the argument `{name}` has no default, so give a value")
            domains[name] = read_domain(setting, given.get(name, setting.default))
            if fixed and not is_fixed(domains[name]):
                raise InputError("a baseline takes single values; search it under space")
    return Entry(found.key, found.name, found.name, domains, defaults, frozenset(given))


def _write_entry(entry: Entry) -> dict[str, Any]:
    key = str(entry.key)
    if isinstance(entry.key, CodeReference) and not entry.key.in_library:
        key = f"{code_folder(entry.key)}/{key}"
    return {key: {name: write_domain(domain) for name, domain in entry.domains.items()}}


def entries(
    meaning: str, find: Callable[[Any], Any], registry: Mapping[str, Any], fixed: bool = False
) -> Key:
    """A key that lists what `find` knows. If `fixed`, a name may recur with other settings."""

    def read(value: Any, info: Any) -> tuple[Entry, ...]:
        found: list[Entry] = []
        for path, given, settings in _listed(value):
            with under(*path):
                if not isinstance(given, str):
                    raise InputError(f"{quoted(given)} is not allowed; expected a name")
                target: Any = given.strip()
                if is_reference(target):
                    target = read_code(target, info.context.base((info.field_name, *path)))
                entry = _read_entry(find(target), settings, fixed)
                if any(
                    e.key == entry.key and (e.domains == entry.domains or not fixed) for e in found
                ):
                    raise InputError(f"{entry.name} is listed twice; each may stand once")
            found.append(entry)
        return tuple(found)

    def write(found: Sequence[Entry]) -> Any:
        listed = [*map(_write_entry, found)]
        return listed if fixed else {key: each[key] for each in listed for key in each}

    schemas = {
        name: mapping_schema({key: domain_schema(each) for key, each in entry.settings.items()})
        for name, entry in registry.items()
    }
    forms = [
        {"enum": list(registry)},
        {"type": "string", "pattern": _OWN},
        mapping_schema(schemas, patternProperties={_OWN: {"type": ["object", "null"]}}),
    ]
    schema = {"anyOf": [*forms, {"type": "array", "items": {"anyOf": forms}}]}
    return Key(meaning, read, schema, write)


def _longer_names(entry: Entry) -> list[str]:
    """Its name, and for a user's code ever more exact ones."""
    if isinstance(entry.key, str) or entry.key.in_library:
        return [entry.name]
    root, file = sources_of(entry.key).root, PurePosixPath(entry.key.file)
    in_file = f"{file.stem}:{entry.key.name}"
    folder = file.parent.name or (root.name if root else "")
    return [entry.name, in_file, f"{folder}/{in_file}", f"{in_file}@{entry.key.digest[:8]}"]


def told_apart(found: Sequence[Entry]) -> list[Entry]:
    """The entries, each under its shortest name that no other code shares."""
    names = {entry.key: _longer_names(entry) for entry in found}
    renamed = []
    for entry in found:
        taken = {spelling(name) for key in names if key != entry.key for name in names[key]}
        name = next((n for n in names[entry.key] if spelling(n) not in taken), entry.name)
        renamed.append(replace(entry, name=name, label=name))
    return renamed


def label_baselines(baselines: Sequence[Entry], families: Sequence[Entry]) -> list[Entry]:
    """The baselines, each labelled with the settings in which it departs from its defaults."""

    def label(entry: Entry, in_full: bool) -> str:
        values = {name: default_in(domain, None) for name, domain in entry.domains.items()}
        parts = [
            value if isinstance(value, str) and not in_full else f"{name}={value}"
            for name, value in values.items()
            if value != entry.defaults[name]
        ]
        if not parts and any(e.key == entry.key and e.domains != entry.domains for e in families):
            parts = ["baseline"]
        return f"{entry.name} ({', '.join(parts)})" if parts else entry.name

    short = [label(entry, False) for entry in baselines]
    return [
        replace(entry, label=label(entry, short.count(text) > 1))
        for entry, text in zip(baselines, short, strict=True)
    ]
