"""Shows a running study: a live table on a terminal, plain lines anywhere else."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from reca_search.config.space import allot
from reca_search.config.study import Study
from reca_search.search import forecast
from reca_search.search.scheduler import Scheduler
from reca_search.store.records import Trial
from reca_search.tasks.metric import Metric
from reca_search.training.jobs import Job, Report

REDRAW_SECONDS = 0.5
SILENCE_SECONDS = 60  # the longest wait between plain lines, while epochs keep ending


def _settings(trial: Trial) -> str:
    return " ".join(
        f"{name.rpartition('.')[2]}={f'{value:.3g}' if isinstance(value, float) else value}"
        for name, value in trial.params.items()
        if name != "activation"
    )


def _score(metric: Metric, report: Report) -> str:
    return metric.text(report.history.score()[metric.name]) if report.history.scores else ""


class Progress:
    """A scheduler's listener."""

    def __init__(self, study: Study, console: Console) -> None:
        self._study, self._console = study, console
        self._live: Live | None = None
        self._shown = time.monotonic()
        search, *later = forecast.stages(study)
        epochs = study.training.epochs
        self._share_trained = search.total / epochs / sum(allot(study).values())  # by a trial
        self._final_runs = later[1].total / epochs
        self._ended = Counter[bool]()  # the runs after the search, by whether they are final

    @contextmanager
    def showing(self) -> Iterator[None]:
        if not (self._console.is_terminal or self._console.is_jupyter):
            yield
            return
        starting = Text("Starting the workers; the first epoch also compiles")
        self._live = Live(starting, console=self._console, transient=True, auto_refresh=False)
        self._live.start(refresh=True)
        with self._live:
            yield
        self._live = None

    def note(self, text: str) -> None:
        self._console.print(Text(text), soft_wrap=True)
        self._shown = time.monotonic()

    def advanced(self, scheduler: Scheduler) -> None:
        if time.monotonic() - self._shown < (REDRAW_SECONDS if self._live else SILENCE_SECONDS):
            return
        if self._live:
            self._live.update(self._view(scheduler), refresh=True)
            self._shown = time.monotonic()
        else:
            at = [
                f"{r.job.name} at epoch {len(r.report.history)}" for r in scheduler.running.values()
            ]
            self.note(f"{', '.join(at)} | {self._status(scheduler)}")

    def ended(self, scheduler: Scheduler, job: Job, report: Report) -> None:
        self._ended[job.config.final] += job.trial is None
        on_test = job.config.final and (report.loop is None or report.loop.reads_final)
        if report.outcome == "finished":
            outcome = f"finished, {_score(scheduler.metric, report)}" + (
                " on test" if on_test else ""
            )
        elif report.outcome == "running":
            outcome = f"pruned at epoch {len(report.history)}, {_score(scheduler.metric, report)}"
        else:
            outcome = (
                report.message if report.outcome == "diverged" else f"failed: {report.message}"
            )
        if self._live and report.outcome in ("finished", "running"):
            self.advanced(scheduler)
        else:
            settings = "" if job.trial is None else _settings(scheduler.search.trials[job.trial])
            parts = (f"{job.name} {outcome}", settings, self._status(scheduler))
            self.note(" | ".join(filter(None, parts)))

    def _seconds_left(self, scheduler: Scheduler) -> float:
        search, study, budget = scheduler.search, self._study, scheduler.budget
        searching = budget.seconds_for(search.to_start * self._share_trained)
        if study.search.time_budget:
            searching = min(searching, max(0, study.search.time_budget - search.seconds))
        known = len(scheduler.later_jobs)
        if search.to_start or search.unfinished:
            later = budget.runs_after_search
        elif scheduler.stages.all_entered:
            later = known
        else:
            later = max(known, budget.runs_after_search - self._ended.total(), self._final_runs)
        begun = sum(len(running.report.history) for running in scheduler.running.values())
        runs = len(search.unfinished) + later - begun / study.training.epochs
        return searching + budget.seconds_for(max(0, runs))

    def _status(self, scheduler: Scheduler) -> str:
        search = scheduler.search
        if (scheduler.later_jobs or self._ended.total()) and not search.unfinished:
            final = scheduler.stages.all_entered
            left = sum(job.config.final == final for job in scheduler.later_jobs.values())
            ended = self._ended[final]
            parts = [f"{'finals' if final else 'tuning'} {ended}/{ended + left}"]
        else:
            ended = len(search.trials) - len(search.unfinished)
            parts = [f"trials {ended}/{len(search.trials) + search.to_start}"]
            if finished := [trial for trial in search.trials if trial.value is not None]:
                best = max(finished, key=lambda trial: trial.standing)
                score = best.metric.text(best.curve[-1])
                parts.append(f"best {score} (trial {best.number}, {best.contender})")
        if seconds := self._seconds_left(scheduler):
            parts.append(f"about {forecast.duration(seconds)} left")
        return ", ".join(parts)

    def _view(self, scheduler: Scheduler) -> Group:
        trials, epochs = scheduler.search.trials, self._study.training.epochs
        table = Table(
            Column("Running", min_width=24),
            Column("Epoch", justify="right", min_width=7),
            Column(scheduler.metric.title, justify="right", min_width=7),
            "Settings",
            box=None,
        )
        for running in scheduler.running.values():
            job, report = running.job, running.report
            settings = "" if job.trial is None else _settings(trials[job.trial])
            cells = (
                job.name,
                f"{len(report.history)}/{epochs}",
                _score(scheduler.metric, report),
                settings,
            )
            table.add_row(*map(Text, cells))
        lengths = Counter(len(trial.curve) for trial in trials)
        reached = [
            f"epoch {rung}: {sum(count for length, count in lengths.items() if length >= rung)}"
            for rung in (*self._study.rungs, epochs)
        ]
        rungs = Text(f"Trials that reached {', '.join(reached)}")
        status = Text(self._status(scheduler), style="bold")
        return Group(status, rungs, table) if scheduler.running else Group(status, rungs)
