"""A study whose `task` is a user's loop. From here on, the loop stands where a model does."""

import dis
import inspect
from typing import Any

from reca_search.config.domains import is_fixed
from reca_search.config.entries import Entry
from reca_search.config.study import Study
from reca_search.errors import InputError
from reca_search.keys import under
from reca_search.tasks.loop import LoopTerms
from reca_search.tasks.registry import LOOP_TASK
from reca_search.user_code.loading import load
from reca_search.user_code.reference import CodeReference

_GIVEN = ("learning_rate", "batch_size", "weight_decay")  # to the loop, beside the epochs
_DEFAULTS = {"learning_rate": (1e-3,), "weight_decay": (0.0,)}


def _refuse_unread_arguments(loop: Entry) -> None:
    assert isinstance(loop.key, CodeReference)
    code = getattr(inspect.unwrap(load(loop.key)), "__code__", None)
    if code is None or {"locals", "vars"} & {*code.co_names}:
        return
    read = {*code.co_cellvars}
    for step in dis.get_instructions(code):
        if "LOAD_FAST" in step.opname:  # from Python 3.13 on, one may name two variables
            read.update(step.argval if isinstance(step.argval, tuple) else [step.argval])
    for name, domain in loop.domains.items():
        if name not in read and domain != (loop.defaults[name],):
            raise InputError(f"{loop.name} never uses its argument `{name}`")


def _settings_to_use(study: Study) -> dict[str, str]:
    settings = {
        name: "the study states" if is_fixed(domain) else "is searched"
        for name, domain in study.training.domains.items()
    }
    if study.finals.tune and study.finals.seeds.low:
        settings["learning_rate"] = "is tuned"
    if any(value is not None for _, value in study.swap):
        settings["swap"] = "the study states"
    if not all(is_fixed(each.domains.get("granularity", ("",))) for each in study.space):
        settings["granularity"] = "is searched"
    return settings


def with_its_loop(study: Study) -> Study:
    """A study of a loop with the terms that it sets. Any other is left as it is."""
    metric, loops = study.metric, study.task
    if isinstance(loops, str):
        with under("metric"):
            if metric.model_fields_set:
                raise InputError("only a loop of your own, as task: file.py:function, takes this")
        return study
    with under("model"):
        if study.model:
            raise InputError("your loop builds its own network, so leave this out")
    for name in study.training.model_fields_set - {"epochs", *_GIVEN}:
        with under("training", name):
            raise InputError(
                f"your loop decides this; it is given only epochs, {', '.join(_GIVEN)}"
            )
    with under("metric", "direction"):
        if metric.direction is None:
            raise InputError("missing; say whether to maximize or minimize what the loop yields")
    with under("task"):
        for loop in loops:
            _refuse_unread_arguments(loop)
    terms = LoopTerms(
        metric=metric.name, direction=metric.direction, settings=_settings_to_use(study)
    )
    study = study.changed("training", **(_DEFAULTS | study.training.domains))
    return study.model_copy(update={"task": LOOP_TASK, "model": loops, "data": terms})


def as_written(study: Study, stated: dict[str, Any]) -> dict[str, Any]:
    """The keys of `study`, with a loop back under `task`, and only what it must use."""
    if study.task != LOOP_TASK:
        return {key: value for key, value in stated.items() if key != "metric"}
    training = {
        k: v for k, v in stated["training"].items() if k in ("epochs", *study.data.settings)
    }
    kept = {key: value for key, value in stated.items() if key not in ("model", "data")}
    return kept | {"task": stated["model"], "training": training}
