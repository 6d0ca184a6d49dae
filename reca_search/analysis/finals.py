"""The finals as they stand in a study folder, and their ranking."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reca_search.analysis.ranking import COSTS, cost_columns, describe
from reca_search.store.folder import StudyFolder
from reca_search.store.records import Finalist, Run, Trial
from reca_search.tasks.task import TaskSummary
from reca_search.training.records import Cost

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Standing:
    """A finalist's runs, and its test scores by each metric: one for each seed."""

    finalist: Finalist
    runs: tuple[Run, ...]
    by_metric: Mapping[str, Array]

    @property
    def scores(self) -> Array:
        """By the metric that decides."""
        return self.by_metric[self.runs[0].metric.name]

    @property
    def cost(self) -> Cost | None:
        return next((run.cost for run in self.runs if run.cost), None)


def _settings(finalist: Finalist, trial: Trial) -> str:
    # A baseline follows a candidate to its model, and then its trial's model is not its own.
    moved = finalist.config.model != trial.config.model
    return describe(
        {k: v for k, v in trial.params.items() if not (moved and k.partition(".")[0] == "model")}
    )


@dataclass(frozen=True)
class Finals:
    """The latest round. Until all its runs have ended it has no standings."""

    data: TaskSummary
    look: int = 0
    seeds: tuple[int, ...] = ()
    runs: int = 0
    missing: int = 0
    standings: tuple[Standing, ...] = ()  # best first

    def table(self, trials: Sequence[Trial]) -> pd.DataFrame:
        first, *others = (f"test_{metric.name}" for metric in self.data.metrics)
        columns = ["finalist", "contender", "role", "trial", first, f"{first}_sd", *others]
        rows = [
            {
                "finalist": each.finalist.name,
                "contender": each.finalist.contender,
                "role": each.finalist.role,
                "trial": each.finalist.trial,
                **{f"test_{name}": scores.mean() for name, scores in each.by_metric.items()},
                f"{first}_sd": pd.Series(each.scores).std(),
                "seeds": len(each.runs),
                "diverged_seeds": sum(run.diverged for run in each.runs),
                **cost_columns(each.cost),
                # The median leaves out the epoch in which a worker compiles its step.
                "seconds_per_epoch": pd.Series(
                    [seconds for run in each.runs for seconds in run.history.seconds], dtype=float
                ).median(),
                "settings": _settings(each.finalist, trials[each.finalist.trial]),
            }
            for each in self.standings
        ]
        return pd.DataFrame(rows, columns=[*columns, "seeds", "diverged_seeds", *COSTS, "settings"])

    def scores(self) -> pd.DataFrame:
        """Each finalist's test scores on each seed."""
        rows = [
            (each.finalist.name, seed, *scores, run.diverged)
            for each in self.standings
            for seed, run, *scores in zip(
                self.seeds, each.runs, *each.by_metric.values(), strict=True
            )
        ]
        names = [f"test_{metric.name}" for metric in self.data.metrics]
        return pd.DataFrame(rows, columns=["finalist", "seed", *names, "diverged"])


def _standing(finalist: Finalist, runs: Sequence[Run], data: TaskSummary) -> Standing:
    # Dropping a diverged seed would flatter its finalist, so it scores what guessing does.
    scores = [data.guessing if run.diverged else run.history.score() for run in runs]
    by_metric = {
        m.name: np.array([each.get(m.name, np.nan) for each in scores]) for m in data.metrics
    }
    return Standing(finalist, tuple(runs), by_metric)


def read_finals(folder: StudyFolder, data: TaskSummary) -> Finals:
    """The latest round of the study's finals."""
    rounds = folder.read_rounds()
    if not rounds or not rounds[-1].seeds:
        return Finals(data)
    finalists, seeds = rounds[-1].finalists, rounds[-1].seeds
    ended = [
        [run for seed in seeds if (run := folder.read_final(each, seed))] for each in finalists
    ]
    total = len(seeds) * len(finalists)
    if missing := total - sum(map(len, ended)):
        return Finals(data, len(rounds), seeds, total, missing)
    standings = sorted(
        (_standing(finalist, runs, data) for finalist, runs in zip(finalists, ended, strict=True)),
        # A tie goes to the baseline; rounding keeps the order of a sum from breaking it.
        key=lambda s: (
            -data.metric.sign * round(s.scores.mean(), 9),
            s.finalist.role != "baseline",
        ),
    )
    return Finals(data, len(rounds), seeds, total, 0, tuple(standings))
