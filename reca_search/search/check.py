"""What `check` prints: what a study will really do, and how long that should take."""

import math
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from reca_search.cluster import resources
from reca_search.config.domains import Range, describe_domain, is_fixed
from reca_search.config.space import allot, contenders, default_value
from reca_search.config.study import Study
from reca_search.search import forecast, preflight
from reca_search.settings import counted
from reca_search.tasks.registry import LOOP_TASK, TASKS
from reca_search.tasks.task import BaseTask
from reca_search.training.timing import seconds_per_epoch, seconds_to_prepare

# Starting Ray and a worker, and writing the report, on the machine in docs/performance.md.
OVERHEAD_SECONDS = 20


def _describe_models(study: Study, task: BaseTask) -> Iterator[str]:
    for model in study.model:
        settings = [f"{name} {describe_domain(domain)}" for name, domain in model.domains.items()]
        own_loop = task.summary.trains_itself
        yield f"{'Loop' if own_loop else 'Model'}: {', '.join([model.label, *settings])}"
        for contender in contenders(study) if not (isinstance(model.key, str) or own_loop) else ():
            config = contender.draw(
                lambda name, *rest: model.name if name == "model" else default_value(name, *rest)  # noqa: B023
            )
            yield f"  With {contender.label}:"
            yield from (
                f"    {line}" for line in task.describe_model(config.model, config.activation)
            )


def _describe_stages(study: Study) -> Iterator[str]:
    shares, training = allot(study), study.training
    shared = [f"{name} {describe_domain(domain)}" for name, domain in training.domains.items()]
    recipe = contenders(study)[0].draw().recipe
    parts = [f"{training.recipe} recipe", training.optimizer, recipe.length, *shared]
    if study.task == LOOP_TASK:
        parts = [parts[2], *(each for each in shared if each.split()[0] in study.data.settings)]
    yield f"Training: {', '.join(filter(None, parts))}"
    search, *later = forecast.stages(study)
    yield str(search)
    for contender in contenders(study):
        entry = contender.entry
        kind = "baseline" if contender.role == "baseline" else "family"
        code = "" if isinstance(entry.key, str) else f", from {entry.key}"
        yield f"  {entry.label}: {kind}{code}, {counted(shares[entry.label], 'trial')}"
        for name, domain in entry.domains.items():
            if not is_fixed(domain) or entry.defaults[name] not in domain:
                yield f"    {name}: {describe_domain(domain)}"
    yield from map(str, later)


def _seconds_compiling(study: Study, task: BaseTask) -> float:
    """Each worker compiles once for every choice among listed settings, but not for a range."""
    shares, seconds = allot(study), 0.0
    for each in contenders(study):
        listed = [len(d) for d in each.entry.domains.values() if not isinstance(d, Range)]
        kinds = min(shares[each.label], len(study.model) * math.prod(listed))
        seconds += kinds * seconds_to_prepare(each.draw(), task, "cuda")
    return seconds


def _describe_time(
    study: Study, task: BaseTask, plan: resources.ResourcePlan, compiling: float
) -> str:
    """The study's time, at the pace of each contender's first configuration."""
    pace = {c.label: seconds_per_epoch(c.draw(), task, plan.device) for c in contenders(study)}
    # Trials that share a card share its speed.
    at_once = plan.cards if plan.per_card else plan.parallel
    seconds = {
        stage.name.lower(): sum(pace[name] * n for name, n in stage.epochs.items()) / at_once
        for stage in forecast.stages(study)
        if stage.total
    }
    if compiling:
        seconds["compiling"] = compiling
    whole = OVERHEAD_SECONDS + max(
        sum(seconds.values()), study.training.epochs * max(pace.values())
    )
    over = max(0, whole - (study.time_budget or whole))
    search = min(seconds["search"] - over, study.search.time_budget or whole)
    # The budgets cut the search short, but leave each contender a trial.
    search = min(
        seconds["search"], max(search, study.training.epochs * sum(pace.values()) / at_once)
    )
    whole, seconds["search"] = whole - seconds["search"] + search, search
    parts = ", ".join(f"{name} {forecast.duration(each)}" for name, each in seconds.items())
    return f"Time by stage: {parts}\nTime: about {forecast.duration(whole)}"


def describe(study: Study, say: Callable[[str], None]) -> None:
    """Say what `run` would do, and raise what it would raise before its first trial."""
    preflight.require_a_trial_each(study)
    with preflight.nodes_for(study) as nodes, tempfile.TemporaryDirectory() as scratch:
        task = TASKS[study.task].load().prepare(study.data, say, Path(scratch))
        preflight.require_a_possible_margin(study, task.summary.metric)
        trial_bytes = preflight.most_bytes(study, task)
        plan = preflight.plan_resources(study, nodes, trial_bytes, task)
        here = resources.this_machine(study.resources) if study.resources.address else nodes[0]
        lines = [*task.description, *_describe_models(study, task), *_describe_stages(study)]
        trial = "; an epoch of its loop is tried last" if task.summary.trains_itself else ""
        say("\n".join([f"{study.name} is valid{trial}.", *lines]))
        memory = f"; up to {trial_bytes / resources.GIB:.2g} GiB a trial" if trial_bytes else ""
        say(f"Resources: {plan}{memory}")
        if plan.device == "cuda" and not here.gpus:
            say("Time: unknown, as this machine has none of the cluster's GPUs to measure")
        else:
            torch.set_num_threads(min(plan.threads, here.cores))
            compiling = 0.0
            if plan.device == "cuda" and preflight.compiles(study, task):
                say("Compiling each family's step to time it, which may take minutes")
                compiling = _seconds_compiling(study, task)
            say(_describe_time(study, task, plan, compiling))
