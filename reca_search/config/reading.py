"""Turns a study file into a `Study`, or into one short message about what is wrong in it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from reca_search import plugins
from reca_search.activations.registry import Family, find_family
from reca_search.config import values
from reca_search.config.document import Document
from reca_search.config.parsing import Key
from reca_search.config.schema import DEFAULTS, FORMAT_FIELD, SECTIONS, TOP_LEVEL
from reca_search.config.study import Entry, Finals, Resources, Search, Study, Training, is_fixed
from reca_search.errors import InputError
from reca_search.models.registry import Architecture, find_architecture
from reca_search.settings import match, quoted, user_path
from reca_search.tasks.images.data.records import DataConfig
from reca_search.tasks.images.data.registry import SOURCES
from reca_search.training.recipes import find_recipe


def read_study(path: str | Path, overrides: Mapping[str, Any] | None = None) -> Study:
    """Read and check a study file. `overrides` maps dotted keys to values, as `--set` does."""
    document = Document(user_path(path))
    for dotted, value in (overrides or {}).items():
        document.override(dotted, value, DEFAULTS)
    return _Reader(document).study()


class _Reader:
    def __init__(self, document: Document) -> None:
        self.document = document
        self.files: dict[str, Path] = {}
        # Keys that begin with x- are the user's own, to hold YAML anchors.
        own = {key: value for key, value in document.values.items() if not key.startswith("x-")}
        self.top = values.members(document, (), own, TOP_LEVEL)

    def given(self, name: str) -> tuple[Key, Any]:
        key, value = self.top.get(name, ((name,), None))
        return key, DEFAULTS.get(name) if value is None else value

    def section(self, name: str) -> dict[str, Any]:
        return values.section(self.document, *self.given(name), SECTIONS[name])

    def study(self) -> Study:
        key, stated = self.given("format")
        with self.document.at(key):
            if stated is not None:
                FORMAT_FIELD.setting.check(stated)
        name, data = self.name(), self.data()
        models = self.models()
        training = self.training(models)
        search = self.section("search")
        search["grace_epochs"] = search["grace_epochs"] or max(1, training.epochs // 10)
        space, baselines = self.contenders()
        return Study(
            name,
            data,
            models,
            training,
            space,
            baselines,
            Search(**search),
            Finals(**self.section("finals")),
            Resources(**self.section("resources")),
            self.files,
        )

    def name(self) -> str:
        key, name = self.given("name")
        with self.document.at(key):
            text = self.document.path.stem if name is None else str(name).strip()
            if isinstance(name, list | dict) or not 0 < len(text) <= 200 or not text.isprintable():
                raise InputError(f"{quoted(name)} is not allowed; expected a short line of text")
        return text

    def data(self) -> DataConfig:
        data = self.section("data")
        given = values.members(self.document, *self.given("data"), SECTIONS["data"])
        key = given["dataset"][0] if "dataset" in given else (*self.given("data")[0], "dataset")
        with self.document.at(key):
            if not data["dataset"]:
                raise InputError(f"missing; expected a folder, or one of {', '.join(SOURCES)}")
            try:
                data["dataset"] = match(data["dataset"], SOURCES, "data set")
            except InputError as error:
                folder = (self.document.base(key) / user_path(data["dataset"])).resolve()
                if not folder.is_dir():
                    raise InputError(f"{error}, or a folder ({folder} is none)") from None
                data["dataset"] = str(folder)
        return DataConfig(**data)

    def listed(self, key: Key, value: Any) -> Iterator[tuple[Key, str, Any]]:
        """Each name with its settings, from a name, a mapping, or a list of either."""
        items = enumerate(value) if isinstance(value, list) else [(None, value)]
        for index, item in items:
            place = key if index is None else (*key, index)
            if isinstance(item, dict):
                yield from (((*place, name), name, settings) for name, settings in item.items())
            else:
                with self.document.at(place):
                    if not isinstance(item, str):
                        raise InputError(f"{quoted(item)} is not allowed; expected a name")
                yield place, item.strip(), None

    def entries(
        self, name: str, find: Callable[[str], Family | Architecture]
    ) -> Iterator[tuple[Key, Entry]]:
        for key, given, settings in self.listed(*self.given(name)):
            with self.document.at(key):
                if plugins.is_reference(given):
                    file, attribute = plugins.split(given)
                    file = (self.document.base(key) / file).resolve()
                    found, stored = find(f"{file}:{attribute}"), f"code/{file.name}"
                    if self.files.setdefault(stored, file) != file:
                        raise InputError(f"another file of this study is named {file.name} too")
                    stored += f":{attribute}"
                else:
                    found = find(given)
                    stored = found.name
            defaults = {setting: kind.default for setting, kind in found.settings.items()}
            domains: dict[str, Any] = {setting: (value,) for setting, value in defaults.items()}
            # A user's own class may have the name of one of ours.
            kind = "key" if plugins.is_reference(given) else f"key of the built-in {stored},"
            members = values.members(self.document, key, settings, found.settings, kind)
            for setting, (place, value) in members.items():
                domains[setting] = values.domain(
                    self.document, place, value, found.settings[setting]
                )
            yield key, Entry(stored, found.name, domains, defaults)

    def distinct(self, entries: Iterator[tuple[Key, Entry]]) -> tuple[Entry, ...]:
        found: dict[str, Entry] = {}
        for key, entry in entries:
            with self.document.at(key):
                if found.setdefault(entry.label, entry) is not entry:
                    raise InputError(f"{entry.label} is listed twice; each name may stand once")
        return tuple(found.values())

    def models(self) -> tuple[Entry, ...]:
        key, value = self.given("model")
        with self.document.at(key):
            if not value:
                raise InputError("missing; expected a name such as resnet32, or file.py:factory")
        return self.distinct(self.entries("model", find_architecture))

    def training(self, models: tuple[Entry, ...]) -> Training:
        given = self.section("training")
        recipe, epochs, precision = (given.pop(name) for name in ("recipe", "epochs", "precision"))
        optimizer = given.pop("optimizer")
        recipes = [find_recipe(recipe, model.name, optimizer) for model in models]
        with self.document.at(self.given("training")[0]):
            if epochs is None and len({each.epochs for each in recipes}) > 1:
                raise InputError("the recipe trains these models for different times; give epochs")
        domains = {}
        for name, domain in given.items():
            stated = {getattr(each, name) for each in recipes}
            if domain or len(stated) == 1:
                domains[name] = domain or tuple(stated)
        return Training(recipe, epochs or recipes[0].epochs, precision, domains, optimizer)

    def labelled_baselines(self, families: Mapping[str, Entry]) -> Iterator[tuple[Key, Entry]]:
        for key, entry in self.entries("baselines", find_family):
            departures = []
            for name, domain in entry.domains.items():
                with self.document.at((*key, name)):
                    if not (isinstance(domain, tuple) and is_fixed(domain)):
                        raise InputError("a baseline takes single values; search it under space")
                if (value := domain[0]) != entry.defaults[name]:
                    departures.append(value if isinstance(value, str) else f"{name}={value}")
            rival = families.get(entry.label)
            if rival and not departures and rival.domains != entry.domains:
                departures.append("baseline")
            label = f"{entry.label} ({', '.join(departures)})" if departures else entry.label
            yield key, replace(entry, label=label)

    def contenders(self) -> tuple[tuple[Entry, ...], tuple[Entry, ...]]:
        families = self.distinct(self.entries("space", find_family))
        baselines = self.distinct(self.labelled_baselines({each.label: each for each in families}))
        with self.document.at(self.given("space")[0]):
            if not families and not baselines:
                raise InputError("there is nothing to train; name a family or a baseline")
        # A family that is nothing but one of the baselines is trained once, as that baseline.
        taken = [(baseline.name, baseline.domains) for baseline in baselines]
        return tuple(each for each in families if (each.name, each.domains) not in taken), baselines
