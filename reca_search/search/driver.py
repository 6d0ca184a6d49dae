"""Runs a whole study: the checks, the search, the finals and the report."""

import platform
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import optuna
from rich.console import Console

from reca_search.cluster import resources, startup
from reca_search.cluster.resources import ResourcePlan
from reca_search.config import code
from reca_search.config.space import searched
from reca_search.config.study import Range, Study
from reca_search.errors import StudyError
from reca_search.search import forecast, preflight
from reca_search.search.progress import Progress
from reca_search.search.sampler import Sampler
from reca_search.search.scheduler import Scheduler
from reca_search.search.trials import Search, carried_over
from reca_search.store import resume
from reca_search.store.folder import StudyFolder
from reca_search.store.optuna_view import Storage
from reca_search.store.records import DataSummary, Environment, Manifest
from reca_search.tasks.images.data.prepare import prepare
from reca_search.tasks.images.data.records import Dataset

if TYPE_CHECKING:
    from reca_search.analysis.results import Results

_RECORDED = ("reca-search", "torch", "numba", "numpy", "optuna", "ray")


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)


def _manifest(study: Study, dataset: Dataset, plan: ResourcePlan, folder: StudyFolder) -> Manifest:
    versions = {"python": platform.python_version()} | {name: version(name) for name in _RECORDED}
    here = Environment(plan.device, plan.parallel, plan.threads, versions)
    earlier = folder.read_manifest().environments if folder.database.exists() else ()
    described: dict[str, Any] = {
        name: getattr(dataset, name) for name in DataSummary.__annotations__ if name != "name"
    }
    return Manifest(
        name=study.name,
        data=DataSummary(name=Path(study.data.dataset).name, **described),
        recipe=study.training.recipe,
        epochs=study.training.epochs,
        rungs=study.rungs,
        trials=study.search.trials,
        seed=study.search.seed,
        families=tuple(entry.label for entry in study.space),
        baselines=tuple(entry.label for entry in study.baselines),
        log_scaled=tuple(
            name
            for name, domains in searched(study).items()
            if any(isinstance(domain, Range) and domain.log for domain in domains)
        ),
        environments=earlier if here in earlier[-1:] else (*earlier, here),
    )


def _work(scheduler: Scheduler, dataset: Dataset, files: Mapping[str, bytes]) -> None:
    from reca_search.cluster.transfer import Supplies
    from reca_search.cluster.tuner import work_through

    work_through(scheduler, Supplies.offer(dataset, files))


def _train(study: Study, folder: StudyFolder, overwrite: bool, progress: Progress) -> Scheduler:
    with ExitStack() as stack:
        nodes = stack.enter_context(preflight.nodes_for(study))
        dataset = prepare(study.data, progress.note)
        for note in dataset.notes:
            progress.note(note)
        trial_bytes = preflight.most_bytes(study, dataset)
        plan = resources.plan(study.resources, nodes, trial_bytes, forecast.most_at_once(study))
        files = code.collect(study)

        stored = [] if overwrite else resume.stored_trials(folder, study, dataset, files)
        trials = carried_over(study, stored)
        sampler = Sampler(study, trials)
        preflight.require_a_trial_each(study, len(trials), sampler.untried())
        if overwrite:
            resume.clear(folder)
        resume.record(folder, study, _manifest(study, dataset, plan, folder), files)
        storage = (
            Storage(folder.database) if trials else Storage.create(folder.database, study.name)
        )
        stack.enter_context(closing(storage))
        scheduler = Scheduler(
            Search(study, folder, storage, sampler, trials), folder, plan, progress
        )

        if not scheduler.done:
            resumed = f", resuming after {len(trials) - len(scheduler.search.unfinished)} trials"
            progress.note(f"{study.name}: {plan}{resumed if trials else ''}")
            with progress.showing():
                if not study.resources.address:
                    stack.enter_context(startup.local(nodes[0]))
                _work(scheduler, dataset, files)
        return scheduler


def _report(folder: StudyFolder, console: Console) -> "Results":
    # Imported only now, so that the first epoch does not wait for matplotlib.
    from reca_search.analysis.report.terminal import print_summary
    from reca_search.analysis.report.writing import write_report
    from reca_search.analysis.results import load

    results = load(folder.path)
    write_report(results)
    print_summary(results, console)
    return results


def run_study(study: Study, out: Path | None, overwrite: bool, console: Console) -> "Results":
    """Run, resume or extend `study`, and print what it found."""
    progress = Progress(study, console)
    preflight.require_a_trial_each(study)  # before a folder is made or any data is read
    # Absolute, since workers read checkpoints from another working directory.
    path = (out or resume.default_folder(study)).absolute()
    with resume.locked(path) as folder, _quiet_optuna():
        scheduler = _train(study, folder, overwrite, progress)
        trials = scheduler.search.trials
        if len(trials) < study.search.trials:
            why = (
                "The time budget is spent"
                if scheduler.search.out_of_time
                else "The space is used up"
            )
            progress.note(f"{why} after {len(trials)} of {study.search.trials} trials.")
        results = _report(folder, console)
    if not any(trial.state == "COMPLETE" for trial in trials):
        raise StudyError(f"no trial finished; the last one ended with: {trials[-1].reason}")
    if scheduler.failed_finals:
        first = next(iter(scheduler.failed_finals.values()))
        raise StudyError(f"the finals are not complete: {first}. The same command tries again")
    return results
