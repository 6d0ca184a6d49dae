"""The search's trials: which to start, which to stop, and what is stored of each."""

import time
from collections.abc import Sequence
from dataclasses import replace

from reca_search.config.space import Contender, contenders, parameters, searched
from reca_search.config.study import Study
from reca_search.search import asha
from reca_search.search.sampler import Sampler
from reca_search.store.folder import StudyFolder
from reca_search.store.optuna_view import Storage
from reca_search.store.records import Trial
from reca_search.training.jobs import Job, Report


def _owner(trial: Trial, current: Sequence[Contender]) -> Contender | None:
    """The contender to which a stored trial belongs now, if any has room for it."""
    fitting = [each for each in current if each.allows(trial.config)]
    return max(
        fitting,
        key=lambda each: (each.role == trial.role == "baseline", each.label == trial.contender),
        default=None,
    )


def carried_over(study: Study, stored: Sequence[Trial]) -> list[Trial]:
    """Stored trials as `study`, which may have changed, names them.

    Those within its space get another go if they failed. Those outside it train no further.
    """
    names = set(searched(study)).union(*(trial.params for trial in stored))
    current, trials = contenders(study), []
    for trial in stored:
        params = {name: value for name, value in parameters(trial.config).items() if name in names}
        trial = replace(trial, params=params)
        if owner := _owner(trial, current):
            state = "RUNNING" if trial.state == "FAIL" else trial.state
            trial = replace(trial, contender=owner.label, role=owner.role, state=state)
        elif trial.state == "RUNNING":
            trial = replace(trial, state="FAIL", reason="it left the space before it ended")
        trials.append(trial)
    return trials


class Search:
    """The state of the search. Every change is in the storage before anything builds on it."""

    def __init__(
        self,
        study: Study,
        folder: StudyFolder,
        storage: Storage,
        sampler: Sampler,
        trials: Sequence[Trial],
    ) -> None:
        self.study, self._folder, self._storage = study, folder, storage
        self.trials = list(trials)
        self._sampler = sampler
        storage.restate(study.name, trials, searched(study))
        self._seconds_before = storage.seconds_searched
        self._started: float | None = None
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
        return budget is not None and self.seconds >= budget

    @property
    def to_start(self) -> int:
        """The trials still to be proposed. Out of time, each contender still gets its first."""
        most = len(self._sampler.untried()) if self.out_of_time else self._sampler.remaining()
        return int(max(0, min(self.study.search.trials - len(self.trials), most)))

    def propose(self) -> Trial:
        trial = self._sampler.propose(len(self.trials))
        self._storage.add(trial)
        self.trials.append(trial)
        self.unfinished.add(trial.number)
        return trial

    def job(self, number: int) -> Job:
        self._started = self._started or time.monotonic()
        trial, folder = self.trials[number], self._folder.trial(number)
        leader = self._leaders.get(trial.contender)
        # Just under the leader's score, as a tie goes to the lower number.
        keep_above = leader.curve[-1] - 1e-9 if leader else -1.0
        return Job(f"trial {number} ({trial.contender})", trial.config, folder, keep_above, number)

    def is_stopped(self, number: int, report: Report) -> bool:
        """Store a running trial's new epoch, and say whether ASHA stops it there."""
        trial = self._record_epochs(number, report)
        epoch = len(report.history)
        # A resumed trial that repeats an epoch has passed that rung already.
        if epoch not in self.study.rungs or epoch < len(trial.curve) or trial.role == "baseline":
            return False
        family = [self.trials[each] for each in self._sampler.numbers(trial.contender)]
        if trial in family[: asha.SPARED]:
            return False
        # A trial that later diverged would otherwise keep out those that could finish.
        rivals = [each.curve for each in family if each is not trial and not each.diverged]
        return not asha.passes(trial.curve, rivals, self.study.search.reduction)

    def _record_epochs(self, number: int, report: Report) -> Trial:
        before = self.trials[number]
        curve = tuple(epoch.score.top1 for epoch in report.history if epoch.score)
        for index, top1 in enumerate(curve):
            if before.curve[index : index + 1] != (top1,):
                self._storage.report(number, index + 1, top1)
        trial = replace(
            before,
            curve=curve + before.curve[len(curve) :],
            cost=report.cost or before.cost,
            worker=report.worker or before.worker,
        )
        self._storage.update(before, trial)
        if report.checkpoint:
            self._storage.seconds_searched = self.seconds
        self.trials[number] = trial
        return trial

    def end(self, number: int, report: Report) -> Trial:
        """Store how a trial ended. One that is still running was stopped by ASHA."""
        before = self._record_epochs(number, report)
        trial = replace(before, seconds=sum(epoch.seconds for epoch in report.history))
        if report.outcome == "finished":
            trial = replace(trial, state="COMPLETE", reason="", diverged=False)
        elif report.outcome == "running":
            reason = f"behind its family at epoch {len(report.history)}"
            trial = replace(trial, state="PRUNED", reason=reason, diverged=False)
        elif report.outcome == "diverged":
            trial = replace(trial, state="PRUNED", reason=report.message, diverged=True)
        else:
            trial = replace(trial, state="FAIL", reason=report.message)
        self._storage.update(before, trial)
        self._storage.seconds_searched = self.seconds
        self.trials[number] = trial
        self.unfinished.discard(number)
        self._sampler.learn(trial)
        self._tidy(trial)
        return trial

    def _tidy(self, trial: Trial) -> None:
        """Keep disk use bounded: no checkpoint for an ended trial, weights only for a leader."""
        if trial.state != "FAIL":
            self._folder.trial(trial.number).checkpoint.unlink(missing_ok=True)
        if trial.state != "COMPLETE":
            return
        pair = [self._leaders.get(trial.contender, trial), trial]
        behind, ahead = sorted(pair, key=lambda each: (each.curve[-1], -each.number))
        self._leaders[trial.contender] = ahead
        if behind is not ahead:
            self._folder.trial(behind.number).weights.unlink(missing_ok=True)
            self._folder.trial(behind.number).learned.unlink(missing_ok=True)
