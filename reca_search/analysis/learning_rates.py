"""The runs from which each finalist's learning rate was chosen."""

import math
from collections.abc import Iterator, Sequence

import pandas as pd

from reca_search.store.contest import Finalist
from reca_search.store.records import Run, runs_at_any_rate
from reca_search.tasks.metric import Metric


def tuning_table(
    finalists: Sequence[Finalist], runs: Sequence[Run], metric: Metric
) -> pd.DataFrame:
    """One row for each run, with its validation scores. One that diverged has none."""
    rows = [
        (
            each.name,
            each.contender,
            run.config.recipe.learning_rate,
            run.config.seed,
            run.value,
            math.nan if run.diverged else metric.loss(run.history.score()),
            run.config.recipe.learning_rate == each.config.recipe.learning_rate,
        )
        for each in finalists
        if each.tuned_over
        for run in sorted(
            runs_at_any_rate(each.config, runs),
            key=lambda run: (run.config.recipe.learning_rate, run.config.seed),
        )
    ]
    columns = ["finalist", "contender", "learning_rate", "seed", "value", "loss", "chosen"]
    return pd.DataFrame(rows, columns=columns).astype({"value": float, "chosen": bool})


def edge_notes(table: pd.DataFrame) -> Iterator[str]:
    """Which finalists might do better at a rate that the grid did not reach."""
    for name, own in table.groupby("finalist", sort=False):
        losses = own.fillna({"loss": math.inf}).groupby("learning_rate")["loss"].mean()
        rate = own["learning_rate"][own["chosen"]].max()
        if len(losses) > 2 and rate == losses.idxmin() and losses.iloc[1:-1].min() > losses.min():
            end = "lowest" if rate == losses.index[0] else "highest"
            yield (
                f"{name} did best at the {end} learning rate that it tried, {rate:.3g}; "
                "move training.learning_rate that way."
            )
