"""Runs a whole study: the checks, the search, tuning, the finals and the report."""

import platform
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING

import optuna
from rich.console import Console

from reca_search.cluster import startup
from reca_search.cluster.resources import ResourcePlan
from reca_search.config.reading import default_baselines
from reca_search.config.space import searched
from reca_search.config.study import FORMAT, Study
from reca_search.errors import StudyError
from reca_search.search import forecast, preflight
from reca_search.search.progress import Progress
from reca_search.search.sampler import Sampler
from reca_search.search.scheduler import Listener, Scheduler
from reca_search.search.trials import Search
from reca_search.store import resume
from reca_search.store.folder import StudyFolder
from reca_search.store.opening import locked
from reca_search.store.optuna_view import OptunaView, open_database
from reca_search.store.records import Environment, Manifest
from reca_search.tasks.registry import TASKS
from reca_search.tasks.task import TaskSummary
from reca_search.training.recipes import auto_precision

if TYPE_CHECKING:
    from reca_search.analysis.results import Results

_RECORDED = ("reca-search", "torch", "numba", "numpy", "optuna", "ray")


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _RECORDED:
        with suppress(PackageNotFoundError):  # as when we run from a folder, not installed
            versions[name] = version(name)
    return versions


def _manifest(
    study: Study, data: TaskSummary, plan: ResourcePlan, source: Path | None, old: Manifest | None
) -> Manifest:
    """The study's manifest. What an `old` one resolved, such as an `auto` precision, holds."""
    here = Environment(plan.device, plan.parallel, plan.threads, _versions())
    earlier = old.environments if old else ()
    if (precision := study.training.precision) == "auto":
        capability = plan.capability if plan.device == "cuda" else None
        precision = old.precision if old else auto_precision(capability)
    own_model = any(not isinstance(model.key, str) for model in study.model)
    return Manifest(
        format=FORMAT,
        name=study.name,
        task=study.task,
        data=data,
        recipe=study.training.recipe,
        epochs=study.training.epochs,
        precision=precision,
        rungs=study.rungs,
        trials=study.search.trials,
        seed=study.search.seed,
        families=tuple(entry.label for entry in study.space),
        baselines=tuple(entry.label for entry in study.baselines),
        searched=searched(study),
        environments=earlier if here in earlier[-1:] else (*earlier, here),
        source=str(source.resolve()) if source else None,
        data_keys=study.data.model_dump(exclude_none=True),
        defaults=old.defaults if old else {"baselines": default_baselines(own_model)},
    )


def _extended(folder: StudyFolder, overwrite: bool) -> Manifest | None:
    """The manifest of the stored study that this run goes on with, if any."""
    return folder.read_manifest() if folder.manifest.exists() and not overwrite else None


@contextmanager
def open_scheduler(
    study: Study,
    source: Path | None,
    data: TaskSummary,
    plan: ResourcePlan,
    folder: StudyFolder,
    overwrite: bool,
    listener: Listener,
) -> Iterator[Scheduler]:
    """Begin the study in its folder, or take it up there, and yield the work that it has left."""
    manifest = _manifest(study, data, plan, source, _extended(folder, overwrite))
    preflight.require_a_possible_margin(study, manifest.metric)
    study = study.changed("training", precision=manifest.precision)
    trials = [] if overwrite else resume.stored_trials(folder, study, manifest)
    sampler = Sampler(study, manifest.metric, trials)
    preflight.require_a_trial_each(study, len(trials), sampler.untried())
    folder = resume.begin(folder, study, manifest, trials, overwrite)
    with open_database(folder.database) as storage:
        search = Search(study, folder, OptunaView(storage, manifest, trials), sampler, trials)
        yield Scheduler(search, folder, manifest, plan, listener)


def _train(
    study: Study, source: Path | None, folder: StudyFolder, overwrite: bool, progress: Progress
) -> Scheduler:
    with ExitStack() as stack:
        stack.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        nodes = stack.enter_context(preflight.nodes_for(study))
        old = _extended(folder, overwrite)
        # A new study's workers load their libraries while its data and its model are checked.
        ray = stack.enter_context(ExitStack())
        if early := None if old else preflight.early_plan(study, nodes):
            ray.enter_context(startup.local(nodes[0], early))
        task = (
            TASKS[study.task]
            .load()
            .prepare(study.data, progress.note, stored=old.data if old else None)
        )
        progress.note("\n".join(task.description))
        plan = preflight.plan_resources(study, nodes, preflight.most_bytes(study, task), task)
        scheduler = stack.enter_context(
            open_scheduler(study, source, task.summary, plan, folder, overwrite, progress)
        )
        if scheduler.done:
            return scheduler
        search = scheduler.search
        ended = len(search.trials) - len(search.unfinished)
        resumed = f", resuming after {ended} trials" if search.trials else ""
        precision = "" if task.summary.trains_itself else f", in {search.study.training.precision}"
        progress.note(f"{study.name}: {plan}{precision}{resumed}")
        progress.note("\n".join(map(str, forecast.stages(study))))
        if plan.device == "cuda" and preflight.compiles(study, task):
            progress.note("Each worker compiles each new kind of network, which may take minutes.")
        with progress.showing(), warnings.catch_warnings(action="ignore"):  # Ray's own
            attached = bool(study.resources.address)
            if not attached and plan != early:
                ray.close()  # the model leaves room for fewer workers
                ray.enter_context(startup.local(nodes[0], plan))
            # Imported only now, while Ray's own processes start.
            from reca_search.cluster.transfer import Supplies
            from reca_search.cluster.tuner import work_through

            work_through(scheduler, Supplies.offer(task, study.code), attached)
        return scheduler


def run_study(
    study: Study, source: Path | None, out: Path, overwrite: bool, console: Console
) -> "Results":
    """Run, resume or extend `study`, read from the file `source`, and print what it found."""
    progress = Progress(study, console)
    preflight.require_a_trial_each(study)  # before a folder is made or any data is read
    # Absolute, since workers read checkpoints from another working directory.
    with locked(out.absolute()) as folder:
        scheduler = _train(study, source, folder, overwrite, progress)
        trials = scheduler.search.trials
        if len(trials) < study.search.trials:
            spent = scheduler.search.out_of_time
            why = "The time budget is spent" if spent else "The space is used up"
            progress.note(f"{why} after {len(trials)} of {study.search.trials} trials.")
        # Imported only now, so that the first epoch does not wait for matplotlib.
        from reca_search.analysis.report.terminal import print_summary
        from reca_search.analysis.report.writing import write_report
        from reca_search.analysis.results import load

        results = load(folder.path)
        print_summary(results, console, write_report(results))
    if not any(trial.state == "COMPLETE" for trial in trials):
        raise StudyError(f"no trial finished; the last one ended with: {trials[-1].reason}")
    if scheduler.failed_later:
        first = next(iter(scheduler.failed_later.values()))
        raise StudyError(f"the finals are not complete: {first}. The same command tries again")
    return results
