"""A study's `time_budget`: what is spent, and whether more runs fit."""

import statistics
import time
from collections.abc import Iterable

from reca_search.config.study import Study
from reca_search.search import forecast
from reca_search.store.records import Run


class Budget:
    """The clock of the whole study, over all its restarts, and the pace of its runs."""

    def __init__(self, study: Study, parallel: int, stored: Iterable[Run]) -> None:
        self._study, self._parallel = study, parallel
        self._epoch_seconds: dict[object, float] = {}  # the latest, by activation
        self._started = began = time.monotonic()
        for run in stored:
            self._started = min(self._started, began - run.study_seconds)
            self.observe(run.config.activation.family, run.history.seconds)
        _, *later = forecast.stages(study)
        self.runs_after_search = sum(stage.total for stage in later) / study.training.epochs

    @property
    def spent(self) -> float:
        return time.monotonic() - self._started

    def observe(self, activation: object, epoch_seconds: tuple[float, ...]) -> None:
        if epoch_seconds:
            self._epoch_seconds[activation] = epoch_seconds[-1]

    def seconds_for(self, runs: float) -> float:
        """How long that many whole runs will take: no time, until an epoch has ended."""
        pace = statistics.fmean(self._epoch_seconds.values() or [0])
        return pace * self._study.training.epochs * runs / self._parallel

    def fits(self, runs: float) -> bool:
        budget = self._study.time_budget
        return not (budget and runs) or self.spent + self.seconds_for(runs) <= budget
