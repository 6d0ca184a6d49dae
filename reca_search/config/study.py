"""Every key of a study file, with its meaning, its limits and its default.

The reader, its messages, the JSON Schema and the resolved file all follow from these models. Those
under `training` are in training.py, and those under `data` belong to the task.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import ValidationInfo

from reca_search.activations.registry import BUILT_IN_FAMILIES, find_family
from reca_search.config.domains import Range, mapping_schema, read_domain
from reca_search.config.entries import Entry, entries
from reca_search.config.training import Training
from reca_search.errors import InputError
from reca_search.keys import Key, Section, count, one_of, read_scalar, scalar, scalar_schema
from reca_search.models.registry import (
    BUILT_IN_MODELS,
    Architecture,
    find_architecture,
    model_label,
)
from reca_search.settings import Choice, Number, match, quoted
from reca_search.tasks.loop import MetricKeys
from reca_search.tasks.registry import DEFAULT_TASK, LOOP_TASK, TASKS
from reca_search.user_code.arguments import arguments_of, settings_of
from reca_search.user_code.loading import load
from reca_search.user_code.reference import CodeReference, is_reference

FORMAT = 2  # of study folders and exports
MOST_SEEDS = 1000

_POSITIVE = Number(1, low=0, exclusive=True)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = r"(\d+(?:\.\d+)?) ?(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?) ?"


def _duration(meaning: str) -> Key:
    def read(value: Any, _: ValidationInfo) -> Any:
        text = str(value).lower().strip()
        if not re.fullmatch(f"(?:{_DURATION})+", text):
            raise InputError(f"{quoted(value)} is not allowed; expected a time with a unit: 90m")
        parts = re.findall(r"([\d.]+) ?([smhd])", text)
        return _POSITIVE.check(sum(float(amount) * _SECONDS[unit] for amount, unit in parts))

    return Key(meaning, read, {"type": "string"}, lambda seconds: f"{seconds:f}s")


def _count_or_auto(meaning: str, high: int) -> Key:
    setting = Number(1, low=1, high=high, integer=True)
    return Key(
        meaning,
        lambda value, _: None if str(value).lower() == "auto" else read_scalar(setting, value),
        {"anyOf": [scalar_schema(setting), {"const": "auto"}]},
    )


class SeedPlan(NamedTuple):
    """Every finalist runs `low` seeds. A comparison gets `low` more at a time, up to `high`."""

    low: int
    high: int


def _seed_plan(meaning: str) -> Key:
    number = Number("auto", 0, MOST_SEEDS, integer=True)

    def read(value: Any, _: ValidationInfo) -> SeedPlan:
        domain: Any = read_domain(number, value) if isinstance(value, dict) else None
        if isinstance(domain, Range) and domain.low < 2:
            raise InputError("low must be at least 2, since one seed cannot show a difference")
        if isinstance(domain, Range):
            return SeedPlan(int(domain.low), int(domain.high))
        seeds: Any = domain[0] if domain else read_scalar(number, value)
        return SeedPlan(5, 10) if seeds == "auto" else SeedPlan(seeds, seeds)

    one = scalar_schema(number)
    ends = mapping_schema({"low": one, "high": one}, required=["low", "high"])
    return Key(
        meaning,
        read,
        {"anyOf": [one, ends]},
        lambda plan: plan.low if plan.low == plan.high else plan._asdict(),
    )


def _module_names(meaning: str) -> Key:
    def read(value: Any, _: ValidationInfo) -> tuple[str, ...]:
        names = value if isinstance(value, list) else [value]
        # YAML reads a Sequential's `1.10` as the number 1.1, so only whole numbers can be trusted.
        if odd := [name for name in names if type(name) not in (str, int)]:
            raise InputError(
                f"{quoted(odd[0])} is not allowed; expected a module's name, in quotes"
            )
        return tuple(str(name).strip() for name in names)

    return Key(meaning, read, {"type": ["string", "array"]}, list)


def _read_name(value: Any, _: ValidationInfo) -> str:
    text = str(value).strip()
    if isinstance(value, list | dict) or not 0 < len(text) <= 200 or not text.isprintable():
        raise InputError(f"{quoted(value)} is not allowed; expected a short line of text")
    return text


def _find_loop(key: str | CodeReference) -> Architecture:
    if isinstance(key, str):
        raise InputError(f"{quoted(key)} is not allowed; expected file.py:function")
    arguments = arguments_of(load(key))
    if not arguments:
        raise InputError(f"{key} must take `run` as its first argument")
    return Architecture(model_label(key), key, settings_of(arguments, [*arguments][:1], ""))


def _task(meaning: str) -> Key:
    """A task's name; or a user's loops, which `loop.with_its_loop` then moves to `model`."""
    loops = entries(meaning, _find_loop, {})

    def named() -> list[str]:
        return [name for name in TASKS if name != LOOP_TASK]

    def read(value: Any, info: ValidationInfo) -> Any:
        if is_reference(str(value)):
            return loops.read(value, info)
        return match(str(value), named(), "task", "your own loop as file.py:function")

    return Key(meaning, read, {"anyOf": [{"enum": named()}, loops.schema]})


def _read_data(value: Any, info: ValidationInfo) -> Any:
    if not isinstance(info.data.get("task", DEFAULT_TASK), str):
        if value:
            raise InputError("your loop reads its own data, so leave this out")
        return None
    kind = TASKS[info.data.get("task", DEFAULT_TASK)]
    return kind.data.model_validate(value, context=info.context)


class Swap(Section):
    """Which activations of your own model, or of a library's, are replaced."""

    include: Annotated[tuple[str, ...] | None, _module_names("Only those in these modules")] = None
    exclude: Annotated[tuple[str, ...] | None, _module_names("None in these modules")] = None
    channel_dim: Annotated[int | None, count("The channels' axis, if not as traced", -8, 8)] = None
    blend: Annotated[
        bool | None, one_of("Whether each starts as the one that it replaces", False, True)
    ] = None


class SearchSettings(Section):
    """How many trials there are, and when weak ones stop."""

    trials: Annotated[int, count("All trials, baselines included", 1, 100_000)] = 64
    seed: Annotated[int, count("Of the sampler and of every search trial", 0, 2**31)] = 0
    grace_epochs: Annotated[int, count("ASHA's first rung", 1, 100_000)] = None  # type: ignore[assignment]
    reduction: Annotated[int, count("One trial in this many passes a rung", 2, 100)] = 3
    time_budget: Annotated[float | None, _duration("No trial starts after it: 90m, 2h")] = None


class FinalsSettings(Section):
    """Who is retrained for the verdict, at which learning rate, and how often."""

    top: Annotated[int, count("Finalists of each family", 1, 20)] = 1
    by: Annotated[
        str | None, scalar("A setting, each level of which gets its own finalists", Choice(""))
    ] = None
    tune: Annotated[bool, one_of("Whether each gets its own learning rate", False, True)] = None  # type: ignore[assignment]
    seeds: Annotated[SeedPlan, _seed_plan("auto, a number or {low, high}; 0 skips the finals")] = (
        None  # type: ignore[assignment]
    )
    margin: Annotated[
        float | None, scalar("A difference too small to matter", Number(0, low=0))
    ] = None


class Resources(Section):
    """Where runs train. None is `auto`."""

    device: Annotated[
        Literal["auto", "cpu", "cuda"], one_of("Where trials train", "auto", "cpu", "cuda")
    ] = "auto"
    parallel: Annotated[int | None, _count_or_auto("Trials at once", 10_000)] = None
    threads: Annotated[int | None, _count_or_auto("Cores for each trial", 1024)] = None
    address: Annotated[str | None, scalar("host:port of a running Ray cluster", Choice(""))] = None
    checkpoint_seconds: Annotated[
        float, scalar("The most work that a kill may cost a trial", Number(0, low=0))
    ] = 60


Entries = tuple[Entry, ...]
_EMPTY: Any = {}  # a section that is left out is read as an empty one


class Study(Section):
    """A reca-search study."""

    format: Annotated[int, count("That of a study folder's own study.yaml", 1, FORMAT)] = FORMAT
    name: Annotated[str, Key("By default the file's stem", _read_name, {"type": "string"})] = (
        "study"
    )
    task: Annotated[Any, _task("What is learned, or your own training loop")] = DEFAULT_TASK
    metric: MetricKeys = _EMPTY
    data: Annotated[
        Any,
        Key("", _read_data, {}, lambda data: data.model_dump(exclude_none=True)),
    ] = _EMPTY
    model: Annotated[Entries, entries("The network", find_architecture, BUILT_IN_MODELS)] = ()
    swap: Swap = _EMPTY
    training: Training = _EMPTY
    space: Annotated[
        Entries, entries("The families to search", find_family, BUILT_IN_FAMILIES)
    ] = ()
    baselines: Annotated[
        Entries, entries("The first is the reference", find_family, BUILT_IN_FAMILIES, fixed=True)
    ] = ()
    search: SearchSettings = _EMPTY
    finals: FinalsSettings = _EMPTY
    time_budget: Annotated[float | None, _duration("For the whole study: 90m, 2h")] = None
    resources: Resources = _EMPTY

    @property
    def rungs(self) -> tuple[int, ...]:
        """The epochs after which ASHA decides. None lies past half, where little is saved."""
        rungs, epoch = [], self.search.grace_epochs
        while 2 * epoch <= self.training.epochs:
            rungs.append(epoch)
            epoch *= self.search.reduction
        return tuple(rungs)

    @property
    def code(self) -> list[CodeReference]:
        """The user's own models and activations."""
        listed = (*self.model, *self.space, *self.baselines)
        return [entry.key for entry in listed if isinstance(entry.key, CodeReference)]

    def changed(self, section: str, **values: Any) -> "Study":
        """A copy with other values, which are not checked, in one section."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})


StudySource = str | Path | Mapping[str, Any]  # a study file, or its keys and values
