"""The search's trials: which to start, which to stop, and what is stored of each."""

import time
from collections.abc import Sequence
from dataclasses import replace

from reca_search.config.study import Study
from reca_search.search import asha
from reca_search.search.sampler import Sampler
from reca_search.store.folder import StudyFolder
from reca_search.store.optuna_view import OptunaView
from reca_search.store.records import Trial
from reca_search.training.jobs import KEEP_ALWAYS, Job

# A running trial's record is rewritten no more often than this, but for each checkpoint.
RECORD_SECONDS = 1.0


class Search:
    """The state of the search. Every decision is in a record before anything builds on it."""

    def __init__(
        self,
        study: Study,
        folder: StudyFolder,
        view: OptunaView,
        sampler: Sampler,
        trials: Sequence[Trial],
    ) -> None:
        self.study, self._folder, self._view, self._sampler = study, folder, view, sampler
        self.trials = list(trials)
        self._seconds_before = max((trial.search_seconds for trial in trials), default=0.0)
        self._started: float | None = None
        self._ended_early = False
        self.unfinished = {trial.number for trial in trials if trial.state == "RUNNING"}
        self._leaders: dict[str, Trial] = {}
        for trial in trials:
            if trial.state != "RUNNING":
                self._tidy(trial)

    @property
    def seconds(self) -> float:
        """The time searched, over all restarts."""
        return self._seconds_before + (time.monotonic() - self._started if self._started else 0)

    @property
    def out_of_time(self) -> bool:
        budget = self.study.search.time_budget
        return self._ended_early or (budget is not None and self.seconds >= budget)

    def end_early(self) -> None:
        """Leave the rest of the study's time to the later stages."""
        self._ended_early = True

    @property
    def to_start(self) -> int:
        """The trials still to be proposed. Out of time, each contender still gets its first."""
        most = self._sampler.needed() if self.out_of_time else self._sampler.remaining()
        return int(max(0, min(self.study.search.trials - len(self.trials), most)))

    def propose(self) -> Trial:
        trial = replace(self._sampler.propose(len(self.trials)), started=time.time())
        self.trials.append(trial)
        self.unfinished.add(trial.number)
        self.store(trial, at_once=True)
        return trial

    def job(self, number: int) -> Job:
        self._started = self._started or time.monotonic()
        trial, folder = self.trials[number], self._folder.trial(number)
        leader = self._leaders.get(trial.contender)
        keep_from = leader.rank() if leader else KEEP_ALWAYS
        name = f"trial {number} ({trial.contender})"
        return Job(name, trial.config, folder.path, keep_from, number)

    def is_behind(self, trial: Trial, epoch: int) -> bool:
        """Whether ASHA stops a trial that has just ended this epoch."""
        # A resumed trial that repeats an epoch has passed that rung already.
        if epoch not in self.study.rungs or epoch < len(trial.curve):
            return False
        others = self._sampler.rivals(trial, self.trials)
        # A trial that later diverged would otherwise keep out those that could finish.
        rivals = [t.rank(epoch - 1) for t in others if len(t.curve) >= epoch and not t.diverged]
        return not asha.passes(trial.rank(), rivals, self.study.search.reduction)

    def store(self, trial: Trial, at_once: bool) -> None:
        """Take in a trial's progress or its end."""
        if at_once or self.seconds - trial.search_seconds >= RECORD_SECONDS:
            trial = replace(trial, search_seconds=self.seconds)
            self._folder.write_record(self._folder.trial(trial.number).record, trial)
        self.trials[trial.number] = trial
        self._view.show(trial)
        if trial.state != "RUNNING":
            self.unfinished.discard(trial.number)
            self._sampler.learn(trial)
            self._tidy(trial)

    def _tidy(self, trial: Trial) -> None:
        """Keep disk use bounded: no checkpoint for an ended trial, weights only for a leader."""
        if trial.state != "FAIL":
            self._folder.trial(trial.number).checkpoint.unlink(missing_ok=True)
        if trial.state != "COMPLETE":
            return
        pair = [self._leaders.get(trial.contender, trial), trial]
        behind, ahead = sorted(pair, key=lambda each: each.standing)
        self._leaders[trial.contender] = ahead
        if behind is not ahead:
            self._folder.trial(behind.number).weights.unlink(missing_ok=True)
            self._folder.trial(behind.number).learned.unlink(missing_ok=True)
