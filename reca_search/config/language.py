"""Whether a study is one of a language model, and whether its other keys fit that."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from reca_search.activations.registry import find_family
from reca_search.config.document import Document
from reca_search.config.domains import Domain, Range, default_in, is_fixed
from reca_search.config.entries import Entry
from reca_search.config.study import Study
from reca_search.errors import InputError
from reca_search.keys import under
from reca_search.models.registry import GPT
from reca_search.settings import spelling, user_path
from reca_search.tasks.language.config import SHAKESPEARE
from reca_search.tasks.registry import DEFAULT_TASK, LANGUAGE_TASK


def default_task(document: Document) -> str:
    """The task of a study that names none: language modelling, if it names `gpt` or a text."""
    model, data = document.get("model"), document.get("data")
    names = [
        spelling(str(name))
        for entry in (model if isinstance(model, list) else [model])
        for name in (entry if isinstance(entry, dict) else [entry])
    ]
    keys = data.items() if isinstance(data, dict) else ()
    dataset = next((str(value) for key, value in keys if spelling(key) == "dataset"), "")
    return LANGUAGE_TASK if GPT.name in names or _is_text(document, dataset) else DEFAULT_TASK


def _is_text(document: Document, dataset: str) -> bool:
    with suppress(InputError, OSError):  # which the key's own reader reports
        path = document.base(("data", "dataset")) / user_path(dataset)
        if path.suffix and path.is_file():
            with path.open("rb") as file:
                return path.suffix.lower() == ".txt" or b"\0" not in file.read(4096)
    return spelling(dataset) == spelling(SHAKESPEARE)


def fitted_to_its_models(study: Study) -> Study:
    """Refuse a model or a gate that does not fit the task. A text gets its model's context."""
    if study.task != LANGUAGE_TASK:
        with under("model"):
            if any(model.key == GPT.name for model in study.model):
                raise InputError(f"gpt is a language model, so its task is {LANGUAGE_TASK}")
        _refuse_gates(study)
        return study
    with under("model"):
        if others := [model.name for model in study.model if model.key != GPT.name]:
            raise InputError(
                f"the data is text, which only gpt takes; {others[0]} would be given images. "
                "A language model of your own trains in your own loop, as task: file.py:function"
            )
    with under("training", "recipe"):
        if study.training.recipe != "standard":
            raise InputError(f"{study.training.recipe} is no recipe for a language model")
    settings = study.model[0].domains
    with under("model", GPT.name, "context"):
        if not is_fixed(settings["context"]):
            raise InputError("this cannot be searched, since it decides what is scored")
    with under("model", GPT.name):
        for width in _values(settings["width"]):
            for heads in _values(settings["heads"]):
                if width % heads:
                    raise InputError(f"a width of {width} cannot be divided among {heads} heads")
    return study.changed("data", context=default_in(settings["context"], None))


def _values(domain: Domain) -> Iterable[Any]:
    return range(int(domain.low), int(domain.high) + 1) if isinstance(domain, Range) else domain


def _may_gate(entry: Entry) -> bool:
    ours = "gated" not in find_family(entry.key).user_arguments
    return ours and True in entry.domains.get("gated", ())


def _refuse_gates(study: Study) -> None:
    for section in ("space", "baselines"):
        for entry in filter(_may_gate, getattr(study, section)):
            with under(section, entry.name):
                raise InputError("it is gated, and only the MLP of the built-in gpt has a gate")
