"""Refuses, before anything trains, a study that could not run to its end."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial

from reca_search.cluster import startup
from reca_search.cluster.resources import Node, device_of, this_machine
from reca_search.config.code import located
from reca_search.config.space import Contender, contenders, default_value
from reca_search.config.study import Domain, Range, Study
from reca_search.errors import InputError
from reca_search.models.registry import model_label
from reca_search.settings import Scalar
from reca_search.tasks.images.data.records import Dataset
from reca_search.training.records import RunConfig

_LARGEST = ("neuron", "full", "all")


def _largest(model: str, name: str, domain: Domain, default: Scalar) -> Scalar:
    if name == "model":
        return model
    if name.startswith("model.") or name == "training.batch_size":
        if isinstance(domain, Range):
            return int(domain.high) if domain.integer else domain.high
        return max(domain)
    return next((each for each in _LARGEST if each in domain), default_value(name, domain, default))


def largest_configs(contender: Contender) -> Iterator[RunConfig]:
    """The contender's configuration that needs the most memory, on each model."""
    study = contender.study
    for model in study.models:
        yield located(contender.draw(partial(_largest, model.label)), study.files.__getitem__)


def most_bytes(study: Study, dataset: Dataset) -> int:
    """The memory that the study's largest trial needs."""
    from reca_search.training.footprint import footprint

    most = 0
    for contender in contenders(study):
        for config in largest_configs(contender):
            try:
                most = max(most, footprint(config, dataset).bytes)
            except InputError as error:
                what = f"{model_label(config.model.name)} with {contender.label}"
                images = "x".join(map(str, dataset.shape))
                raise InputError(f"{what}, on images of {images}: {error}") from None
    return most


@contextmanager
def nodes_for(study: Study) -> Iterator[list[Node]]:
    """The machines that the study would train on, if they have what it asks for."""
    address = study.resources.address
    with (
        startup.attached(address) if address else nullcontext([this_machine(study.resources)])
    ) as nodes:
        device_of(study.resources, nodes)
        yield nodes


def require_a_trial_each(
    study: Study, stored: int = 0, untried: Sequence[str] | None = None
) -> None:
    """Refuse a budget that would leave out a contender: of a new study, or one still `untried`."""
    if untried is None:
        untried = [each.label for each in contenders(study)]
    if untried and study.search.trials < stored + len(untried):
        raise InputError(
            f"search.trials is {study.search.trials}, too few to give a trial to each of "
            f"{', '.join(untried)}; it must be at least {stored + len(untried)}"
        )
