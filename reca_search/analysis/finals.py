"""The finals as they stand in a study folder."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from reca_search.store.contest import Contest, Finalist
from reca_search.store.folder import StudyFolder
from reca_search.store.records import Manifest, Run
from reca_search.tasks.metric import Metric
from reca_search.tasks.task import TaskSummary
from reca_search.training.records import Cost

if TYPE_CHECKING:
    import pandas as pd

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Standing:
    """A finalist's runs, and its test scores by each metric: one for each seed."""

    finalist: Finalist
    runs: tuple[Run, ...]
    by_metric: Mapping[str, Array]
    scores: Array  # by the metric that decides

    @property
    def cost(self) -> Cost | None:
        return next((run.cost for run in self.runs if run.cost), None)

    @property
    def seconds_per_epoch(self) -> float | None:
        """The median, which leaves out the epoch in which a worker compiles its step."""
        seconds = [each for run in self.runs for each in run.history.seconds]
        return median(seconds) if seconds else None


@dataclass(frozen=True)
class Finals:
    """The contest, and its runs that have ended."""

    data: TaskSummary
    contest: Contest
    by_key: Mapping[str, Standing]
    candidates: int  # today's, and every other one whose test score could have been seen

    @property
    def ended(self) -> int:
        return sum(len(each.runs) for each in self.by_key.values())

    @property
    def missing(self) -> int:
        """The runs that are planned and have not ended, or that wait for an earlier seed."""
        standings = self.by_key.values()
        return sum(max(0, self.contest.seeds(s.finalist) - len(s.runs)) for s in standings)

    @cached_property
    def standings(self) -> tuple[Standing, ...]:
        """Best first. There are none until every comparison has had a look."""

        def looked_at(*pair: Finalist) -> bool:
            ended = min(len(self.by_key[each.key].runs) for each in pair)
            return any(look.seeds <= ended for look in self.contest.pairing(*pair).looks)

        pairs = self.contest.pairs
        if self.missing and not (pairs and all(looked_at(*pair) for pair in pairs)):
            return ()

        def place(each: Standing) -> tuple[float, bool]:
            # A tie goes to the baseline; rounding keeps the order of a sum from breaking it.
            mean = self.data.metric.sign * round(each.scores.mean(), 9)
            return -mean, each.finalist.role != "baseline"

        return tuple(sorted((s for s in self.by_key.values() if s.runs), key=place))

    @property
    def split(self) -> str:
        """What the runs were scored on. A user's loop may never have asked whether one is final."""
        runs = (run for each in self.by_key.values() for run in each.runs if not run.diverged)
        return "validation" if any(r.loop and not r.loop.reads_final for r in runs) else "test"

    @property
    def seeds(self) -> tuple[int, ...]:
        """Those of the finalist that has the most."""
        runs = max((each.runs for each in self.standings), key=len, default=())
        return tuple(run.config.seed for run in runs)

    def scores(self) -> "pd.DataFrame":
        """Each finalist's test scores on each seed."""
        import pandas as pd  # only here, so that a study's first epoch does not wait for it

        rows = [
            (each.finalist.name, run.config.seed, *scores, run.diverged)
            for each in self.standings
            for run, *scores in zip(each.runs, *each.by_metric.values(), strict=True)
        ]
        names = [f"test_{metric.name}" for metric in self.data.metrics]
        return pd.DataFrame(rows, columns=["finalist", "seed", *names, "diverged"])


def _standing(finalist: Finalist, runs: Sequence[Run], data: TaskSummary) -> Standing:
    # Dropping a diverged seed would flatter its finalist, so it scores what guessing does.
    scores = [data.guessing if run.diverged else run.history.score() for run in runs]
    by_metric = {
        m.name: np.array([each.get(m.name, np.nan) for each in scores]) for m in data.metrics
    }
    return Standing(finalist, tuple(runs), by_metric, by_metric[data.metric.name])


def _scored_as_failures(by_key: Mapping[str, Standing], metric: Metric) -> dict[str, Standing]:
    """Where what guessing scores is unknown, a diverged seed gets one far worse than any other."""
    merits = [metric.sign * x for each in by_key.values() for x in each.scores if np.isfinite(x)]
    worst, best = min(merits, default=0.0), max(merits, default=0.0)
    failure = metric.sign * (worst - max(abs(worst), best - worst))

    def filled(each: Standing) -> Standing:
        scores = np.nan_to_num(each.scores, nan=failure)
        return replace(each, scores=scores, by_metric={**each.by_metric, metric.name: scores})

    return {key: filled(each) for key, each in by_key.items()}


def read_finals(folder: StudyFolder, manifest: Manifest, contest: Contest) -> Finals:
    """Every seed that a finalist has run counts, up to the first that it has not."""
    by_key = {}
    for each in contest.finalists:
        runs = (folder.read_final(each, seed) for seed in manifest.final_seeds)
        ended = [run for run in itertools.takewhile(bool, runs) if run]
        by_key[each.key] = _standing(each, ended, manifest.data)
    if not manifest.data.guessing:
        by_key = _scored_as_failures(by_key, manifest.metric)
    candidates = sum(
        each.key in by_key or any(run.curve for run in folder.read_finals(each))
        for each in contest.everyone
        if each.role == "candidate"
    )
    return Finals(manifest.data, contest, by_key, candidates)
