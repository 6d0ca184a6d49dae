"""Decides what the workers do next, and what follows from each of their reports."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol, TypeVar

from reca_search.cluster.resources import ResourcePlan
from reca_search.errors import InputError, StudyError
from reca_search.search.budget import Budget
from reca_search.search.finals import FinalStages
from reca_search.search.trials import Search
from reca_search.store.folder import RunFolder, StudyFolder
from reca_search.store.records import Manifest, Run, State
from reca_search.training.jobs import Job, Report
from reca_search.training.records import SAME_WEIGHTS

RETRIES = 3  # after a worker's death, counted from the job's last checkpoint
SAME_ERRORS = 3  # that stop the study
# TPE learns from pruned trials and ignores failed ones, so a diverged run counts as pruned.
_STATES: dict[str, State] = {
    "finished": "COMPLETE",
    "running": "PRUNED",
    "diverged": "PRUNED",
    "out of memory": "FAIL",
    "error": "FAIL",
}

AnyRun = TypeVar("AnyRun", bound=Run)


class Listener(Protocol):
    """Is told how the study goes."""

    def note(self, text: str) -> None: ...

    def advanced(self, scheduler: "Scheduler") -> None: ...

    def ended(self, scheduler: "Scheduler", job: Job, report: Report) -> None: ...


@dataclass
class ActiveJob:
    """A job that a worker has, with its latest report and the plan under which it began."""

    job: Job
    plan: ResourcePlan
    report: Report = field(default_factory=lambda: Report("running"))
    started: float = field(default_factory=time.time)


class Scheduler:
    """The work that a study has left: unfinished trials, new ones, tuning and the finals."""

    def __init__(
        self,
        search: Search,
        folder: StudyFolder,
        manifest: Manifest,
        plan: ResourcePlan,
        listener: Listener,
    ) -> None:
        self.search, self.metric, self.plan = search, manifest.metric, plan
        self.checkpoint_seconds = search.study.resources.checkpoint_seconds
        self._folder, self._listener = folder, listener
        self.running: dict[Path, ActiveJob] = {}
        finals = [
            run for each in folder.read_contest().everyone for run in folder.read_finals(each)
        ]
        stored = [*search.trials, *folder.read_tuning(), *finals]
        self.budget = Budget(search.study, plan.parallel, stored)
        # For a user's loop: the seed that gave each set of initial weights.
        self._seed_of = {run.loop.initial_weights: run.config.seed for run in stored if run.loop}
        self.stages = FinalStages(search.study, folder, manifest, self.budget.fits)
        self.later_jobs: dict[Path, Job] = {}  # of tuning and the finals, as far as they are known
        self.failed_later: dict[Path, str] = {}
        self._replan = True
        self._noted: set[str] = set()
        self._deaths: Counter[Path] = Counter()
        self._died: set[Path] = set()  # their last output is kept even if they recover
        self._errors: dict[object, Counter[str]] = defaultdict(Counter)  # by activation

    def note(self, text: str) -> None:
        self._listener.note(text)

    def _plan_later_jobs(self) -> None:
        """While the last trials run, idle workers start on the contenders that are settled."""
        search = self.search
        if search.to_start or not self._replan:
            return
        self._replan = False
        unsettled = {search.trials[number].contender for number in search.unfinished}
        settled = [trial for trial in search.trials if trial.contender not in unsettled]
        several_models = any(t.config.model != search.trials[0].config.model for t in search.trials)
        if (
            search.study.finals.seeds.low
            and any(trial.state == "COMPLETE" for trial in settled)
            and not (unsettled and several_models)
        ):
            jobs = self.stages.jobs(settled, search_is_over=not unsettled)
            self.later_jobs = {job.folder: job for job in jobs}

    def _waiting(self) -> Iterator[Job]:
        search = self.search
        for number in sorted(search.unfinished):
            yield search.job(number)
        runs = self.budget.runs_after_search + len(search.unfinished) + 1
        if search.to_start and not self.budget.fits(runs):
            search.end_early()
        self._plan_later_jobs()
        yield from (j for j in self.later_jobs.values() if j.folder not in self.failed_later)

    @property
    def done(self) -> bool:
        return not (self.running or any(True for _ in self._waiting()) or self.search.to_start)

    def start(self) -> Job | None:
        """The next job, if one can start now."""
        if len(self.running) >= self.plan.parallel:
            return None
        job = next((job for job in self._waiting() if job.folder not in self.running), None)
        if job is None and self.search.to_start:
            job = self.search.job(self.search.propose().number)
        if job:
            self.running[job.folder] = ActiveJob(job, self.plan)
        return job

    def goes_on(self, job: Job, report: Report) -> bool:
        """Take in a report, and say whether the job's worker is to train another epoch."""
        active, seed = self.running[job.folder], job.config.seed
        weights = report.loop and report.loop.initial_weights
        if weights and self._seed_of.setdefault(weights, seed) != seed:
            raise InputError(f"{job.config.model.name}: {SAME_WEIGHTS}")
        active.report = replace(report, checkpoint=None, weights=None, learned=None, notes=())
        self.budget.observe(job.config.activation.family, report.history.seconds)
        for note in set(report.notes) - self._noted:
            self._noted.add(note)
            self._listener.note(note)
        if report.outcome == "running" and self._passes(job, report):
            if report.checkpoint:
                self._folder.write(RunFolder(job.folder).checkpoint, report.checkpoint)
                del self._deaths[job.folder]
            self._listener.advanced(self)
            return True
        del self.running[job.folder]
        if report.outcome == "out of memory" and active.plan.per_card > 1:
            # Several trials of one crowded card may fail together; that halves its share only once.
            if active.plan == self.plan:
                self.plan = self.plan.less_crowded()
                self._listener.note(f"A GPU had no room for another trial: now {self.plan}")
        else:
            self._end(active, report)
        return False

    def lost(self, job: Job, reason: str, output: str = "") -> None:
        """A job's worker died. The job waits for another, unless that has happened too often."""
        active = self.running.pop(job.folder)
        self._deaths[job.folder] += 1
        self._died.add(job.folder)
        if self._deaths[job.folder] <= RETRIES:
            self._folder.write(RunFolder(job.folder).error, f"{reason}\n\n{output}")
            self._listener.note(f"{job.name}: {reason}; it goes on from its checkpoint")
        else:
            message = f"{reason}, {RETRIES + 1} times"
            self._end(
                active, replace(active.report, outcome="error", message=message, traceback=output)
            )

    def _updated(self, run: AnyRun, report: Report) -> AnyRun:
        # A resumed run repeats the epochs since its checkpoint.
        history = max(report.history, run.history, key=len)
        cost, worker = report.cost or run.cost, report.worker or run.worker
        run = replace(run, history=history, cost=cost, worker=worker, device=self.plan.device)
        run = replace(run, loop=report.loop or run.loop)
        return replace(run, step=report.step or run.step, study_seconds=self.budget.spent)

    def _passes(self, job: Job, report: Report) -> bool:
        """Store a trial's new epoch, unless ASHA stops it there."""
        if job.trial is None:
            return True
        trial = self._updated(self.search.trials[job.trial], report)
        if self.search.is_behind(trial, len(report.history)):
            return False
        self.search.store(trial, at_once=report.checkpoint is not None)
        return True

    def _ended(self, run: AnyRun, report: Report) -> AnyRun:
        """A run that is still running at its end was stopped by ASHA."""
        stopped = f"behind its family at epoch {len(report.history)}"
        return replace(
            self._updated(run, report),
            state=_STATES[report.outcome],
            reason=stopped if report.outcome == "running" else report.message,
            diverged=report.outcome == "diverged",
            ended=time.time(),
        )

    def _end(self, active: ActiveJob, report: Report) -> None:
        job, files = active.job, RunFolder(active.job.folder)
        for path, content in ((files.weights, report.weights), (files.learned, report.learned)):
            if content:
                self._folder.write(path, content)
        if report.failed:
            self._folder.write(files.error, report.traceback or report.message)
        elif job.folder not in self._died and files.error in self._folder.ledger:
            files.error.unlink(missing_ok=True)
        # A trial that an earlier run saw fail in this way must not stop every later one.
        known = job.trial is not None and self.search.trials[job.trial].reason == report.message
        if job.trial is not None:
            self.search.store(self._ended(self.search.trials[job.trial], report), at_once=True)
        else:
            run = Run(config=job.config, metric=self.metric, started=active.started)
            self._folder.write_record(files.record, self._ended(run, report))
            if report.failed:
                self.failed_later[job.folder] = f"{job.name} failed: {report.message}"
            else:
                files.checkpoint.unlink(missing_ok=True)
                self.later_jobs.pop(job.folder, None)
        if report.bad_input:
            raise InputError(report.message)
        # A final run decides nothing until the last of them has ended.
        self._replan |= not (job.config.final and self.later_jobs)
        self._plan_later_jobs()
        self._listener.ended(self, job, report)
        if not (report.failed and known):
            self._watch_for_repeats(job, report.message if report.failed else None)

    def _watch_for_repeats(self, job: Job, error: str | None) -> None:
        """Contenders take turns, so a success clears only its own activation's errors."""
        errors = self._errors[job.config.activation.family]
        if error is None:
            errors.clear()
            return
        errors[error] += 1
        if sum(each[error] for each in self._errors.values()) >= SAME_ERRORS:
            raise StudyError(
                f"stopped after {SAME_ERRORS} runs failed in the same way: {error}\n"
                f"See {RunFolder(job.folder).error}. The same command tries the failed runs again."
            )
