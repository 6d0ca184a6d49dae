"""Refuses, before anything trains, a study that could not run to its end."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from reca_search.cluster import resources, startup
from reca_search.cluster.address_space import free_address_space
from reca_search.cluster.resources import Node, ResourcePlan
from reca_search.config.domains import Domain, Range, default_in
from reca_search.config.space import allot, contenders
from reca_search.config.study import Study
from reca_search.errors import InputError
from reca_search.search import forecast
from reca_search.settings import Scalar
from reca_search.tasks.metric import Metric
from reca_search.tasks.task import BaseTask, Task
from reca_search.training.records import STEPS_WORTH_COMPILING

_LARGEST = ("neuron", "full", "all")


def _largest(model: str, name: str, domain: Domain, default: Any) -> Scalar:
    """Picks the configuration on `model` that needs the most memory."""
    if name == "model":
        return model
    if name.startswith("model.") or name == "training.batch_size":
        if isinstance(domain, Range):
            return domain.high
        return max(domain, key=lambda value: (isinstance(value, str), value))
    return next((each for each in _LARGEST if each in domain), default_in(domain, default))


def most_bytes(study: Study, task: BaseTask) -> int:
    """The memory that the study's largest trial needs, or 0 for a loop, of which we cannot know."""
    from reca_search.training.footprint import footprint

    if not isinstance(task, Task):
        return 0
    most = 0
    for contender in contenders(study):
        for model in study.model:
            try:
                config = contender.draw(partial(_largest, model.name))
                most = max(most, footprint(config, task).bytes)
            except InputError as error:
                raise InputError(f"{model.label} with {contender.label}: {error}") from None
    return most


def compiles(study: Study, task: BaseTask) -> bool:
    """Whether on a GPU the runs are long enough to be compiled."""
    if not isinstance(task, Task):
        return False
    recipe = contenders(study)[0].draw().recipe
    steps_per_pass = task.batches("train", "cpu").steps(recipe.batch_size)
    return recipe.steps_in(recipe.epochs, steps_per_pass).stop >= STEPS_WORTH_COMPILING


def early_plan(study: Study, nodes: list[Node]) -> ResourcePlan | None:
    """The plan if the model turns out small, provided that Ray may start before that is known."""
    # Under `ulimit -v`, what is left for Ray is known only once torch is loaded.
    if study.resources.address or nodes[0].gpus or free_address_space() is not None:
        return None
    plan = plan_resources(study, nodes, 0)
    leaves_room_for_the_data = plan.parallel * resources.WORKER_BYTES <= nodes[0].memory / 4
    return plan if leaves_room_for_the_data else None


def plan_resources(
    study: Study, nodes: list[Node], trial_bytes: int, task: BaseTask | None = None
) -> ResourcePlan:
    runs = max(study.finals.seeds.low, 2 * study.finals.tune) * sum(
        forecast.finalists(study).values()
    )
    runs = max(runs, sum(allot(study).values()))
    compiling = bool(task and any(node.gpus for node in nodes) and compiles(study, task))
    return resources.plan(study.resources, nodes, trial_bytes, runs, compiling)


@contextmanager
def nodes_for(study: Study) -> Iterator[list[Node]]:
    """The machines that the study would train on, if they have what it asks for."""
    wanted = study.resources
    with (
        startup.attached(wanted.address, use_gpus=wanted.device != "cpu")
        if wanted.address
        else nullcontext([resources.this_machine(wanted)])
    ) as nodes:
        resources.device_of(wanted, nodes)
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


def require_a_possible_margin(study: Study, metric: Metric) -> None:
    if metric.unit == "%" and (margin := study.finals.margin or 0) >= 1:
        raise InputError(
            f"finals.margin is {margin:g}, but {metric.label} is a fraction here: "
            f"for {margin:g} in a hundred, write {margin / 100:g}"
        )
