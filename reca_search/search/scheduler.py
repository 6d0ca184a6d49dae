"""Decides what the workers do next, and what follows from each of their reports."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from reca_search import files
from reca_search.cluster.resources import ResourcePlan
from reca_search.errors import StudyError
from reca_search.search import finals
from reca_search.search.trials import Search
from reca_search.store.folder import RunFolder, StudyFolder
from reca_search.store.records import Round, Run
from reca_search.training.jobs import Job, Report

RETRIES = 3  # after a worker's death, counted from the job's last checkpoint
SAME_ERRORS = 3  # that stop the study


class Listener(Protocol):
    """Is told how the study goes."""

    def note(self, text: str) -> None: ...

    def advanced(self, scheduler: "Scheduler") -> None: ...

    def ended(self, scheduler: "Scheduler", job: Job, report: Report) -> None: ...


@dataclass
class Running:
    """A job that a worker has, with its latest report and the plan under which it began."""

    job: Job
    plan: ResourcePlan
    report: Report


class Scheduler:
    """The work that a study has left: unfinished trials, then new ones, then the finals."""

    def __init__(
        self, search: Search, folder: StudyFolder, plan: ResourcePlan, listener: Listener
    ) -> None:
        self.search, self.plan = search, plan
        self.checkpoint_seconds = search.study.resources.checkpoint_seconds
        self._folder, self._listener = folder, listener
        self.running: dict[RunFolder, Running] = {}
        self.round: Round | None = None  # once the search is over
        self.finals_left: dict[RunFolder, Job] = {}
        self.failed_finals: dict[RunFolder, str] = {}
        self._finals_stale = True
        self._noted: set[str] = set()
        self._deaths: Counter[RunFolder] = Counter()
        self._errors: dict[str, Counter[str]] = defaultdict(Counter)  # by activation

    def note(self, text: str) -> None:
        self._listener.note(text)

    def _plan_finals(self) -> None:
        """While the last trials run, idle workers start on the contenders that are settled."""
        search, study = self.search, self.search.study
        self._finals_stale = False
        if not study.finals.seeds:
            return
        unsettled = {search.trials[number].contender for number in search.unfinished}
        settled = [trial for trial in search.trials if trial.contender not in unsettled]
        models = {repr(trial.config.model) for trial in search.trials}
        if not any(trial.state == "COMPLETE" for trial in settled) or (
            unsettled and len(models) > 1
        ):
            return
        chosen = finals.choose(study, settled)
        if not unsettled:
            self.round = chosen
            finals.hold(self._folder, chosen)
        self.finals_left = {job.folder: job for job in finals.jobs(self._folder, chosen)}

    def _waiting(self) -> Iterator[Job]:
        for number in sorted(self.search.unfinished):
            yield self.search.job(number)
        if not self.search.to_start:
            if self._finals_stale:
                self._plan_finals()
            yield from (j for j in self.finals_left.values() if j.folder not in self.failed_finals)

    @property
    def done(self) -> bool:
        return not (self.running or self.search.to_start or any(True for _ in self._waiting()))

    def start(self) -> Job | None:
        """The next job, if one can start now."""
        if len(self.running) >= self.plan.parallel:
            return None
        job = next((job for job in self._waiting() if job.folder not in self.running), None)
        if job is None and self.search.to_start:
            job = self.search.job(self.search.propose().number)
        if job:
            self.running[job.folder] = Running(job, self.plan, Report("running", (), None, ""))
        return job

    def goes_on(self, job: Job, report: Report) -> bool:
        """Take in a report, and say whether the job's worker is to train another epoch."""
        running = self.running[job.folder]
        running.report = Report(report.outcome, report.history, report.cost, report.worker)
        for note in set(report.notes) - self._noted:
            self._noted.add(note)
            self._listener.note(note)
        if report.outcome == "running" and (
            job.trial is None or not self.search.is_stopped(job.trial, report)
        ):
            if report.checkpoint:
                files.write(job.folder.checkpoint, report.checkpoint)
                del self._deaths[job.folder]
            self._listener.advanced(self)
            return True
        del self.running[job.folder]
        if report.outcome == "out of memory" and running.plan.per_card > 1:
            # Several trials of one crowded card may fail together; that halves its share only once.
            if running.plan == self.plan:
                self.plan = self.plan.less_crowded()
                self._listener.note(f"A GPU ran out of memory: now {self.plan}")
        else:
            self._end(job, report)
        return False

    def lost(self, job: Job, reason: str, output: str = "") -> None:
        """A job's worker died. The job waits for another, unless that has happened too often."""
        last = self.running.pop(job.folder).report
        self._deaths[job.folder] += 1
        if self._deaths[job.folder] <= RETRIES:
            self._listener.note(f"{job.name}: {reason}; it goes on from its checkpoint")
        else:
            message = f"{reason}, {RETRIES + 1} times"
            self._end(job, Report("error", last.history, last.cost, last.worker, message, output))

    def _end(self, job: Job, report: Report) -> None:
        failed = report.outcome in ("error", "out of memory")
        if failed:
            files.write(job.folder.error, report.traceback or report.message)
        else:
            if report.weights and report.learned:
                files.write(job.folder.weights, report.weights)
                files.write(job.folder.learned, report.learned)
            diverged = report.outcome == "diverged"
            job.folder.write(Run(job.config, report.history, report.cost, diverged))
            job.folder.error.unlink(missing_ok=True)
        # A trial that an earlier run saw fail in this way must not stop every later one.
        known = job.trial is not None and self.search.trials[job.trial].reason == report.message
        if job.trial is not None:
            self.search.end(job.trial, report)
            self._finals_stale = True
        elif failed:
            self.failed_finals[job.folder] = f"{job.name} failed: {report.message}"
        else:
            job.folder.checkpoint.unlink(missing_ok=True)
            self.finals_left.pop(job.folder, None)
        self._listener.ended(self, job, report)
        if not (failed and known):
            self._watch_for_repeats(job, report.message if failed else None)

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
                f"See {job.folder.error}. The same command tries the failed runs again."
            )
