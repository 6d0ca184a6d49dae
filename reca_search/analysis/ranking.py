"""The search's trials and the finalists as tables, ranked by their scores."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields

import numpy as np
import pandas as pd

from reca_search.analysis.finals import Finals
from reca_search.settings import Scalar, match
from reca_search.store.contest import Finalist
from reca_search.store.records import Trial
from reca_search.tasks.metric import Metric
from reca_search.training.records import Cost

COSTS = [*(field.name for field in fields(Cost)), "seconds_per_epoch"]
COLUMNS = ["trial", "contender", "role", "state", "value", "last_value", "epochs", "diverged"]


def cost_columns(cost: Cost | None) -> dict[str, int]:
    """A network's size as columns of a row, or none if it was never built."""
    return asdict(cost) if cost else {}


def parameter_names(trials: Sequence[Trial]) -> list[str]:
    """Every parameter of the study, in the order in which they first occur."""
    return list(dict.fromkeys(name for trial in trials for name in trial.params))


def describe(params: Mapping[str, Scalar]) -> str:
    """What was searched in a trial, in a few words: `beta=0.31, granularity=channel`."""
    short = {name: name.rpartition(".")[2] for name in params if name != "activation"}
    return ", ".join(
        f"{short[name] if list(short.values()).count(short[name]) == 1 else name}="
        + (f"{value:.3g}" if isinstance(value, float) else str(value))
        for name, value in params.items()
        if name in short
    )


def trial_table(trials: Sequence[Trial]) -> pd.DataFrame:
    """One row for each trial. Only a finished trial has a `value`."""
    rows = [
        {
            "trial": trial.number,
            "contender": trial.contender,
            "role": trial.role,
            "state": trial.state,
            "value": trial.value,
            "last_value": trial.curve[-1] if trial.curve else None,
            "epochs": len(trial.curve),
            "diverged": trial.diverged,
            **cost_columns(trial.cost),
            "seconds_per_epoch": trial.seconds / len(trial.curve) if trial.curve else None,
            "reason": trial.reason,
            "settings": describe(trial.params),
            **trial.params,
        }
        for trial in trials
    ]
    table = pd.DataFrame(
        rows, columns=[*COLUMNS, *COSTS, "reason", "settings", *parameter_names(trials)]
    )
    sizes = {field.name: "Int64" for field in fields(Cost)}
    return table.astype({"value": float, "last_value": float, "seconds_per_epoch": float, **sizes})


def ranked(table: pd.DataFrame, trials: Sequence[Trial]) -> pd.DataFrame:
    """The rows of the finished trials, best first."""
    finished = [row for row, trial in enumerate(trials) if trial.state == "COMPLETE"]
    return (
        table.iloc[sorted(finished, key=lambda row: trials[row].standing, reverse=True)]
        .drop(columns=["state", "last_value", "epochs", "diverged", "reason"])
        .reset_index(drop=True)
    )


def pareto_front(ranking: pd.DataFrame, cost: str, metric: Metric) -> pd.DataFrame:
    """The finished trials that no other matches on both score and cost, cheapest first."""
    cost = match(cost, COSTS, "cost")
    by_cost = ranking.dropna(subset=cost).sort_values(cost, kind="stable")
    merit = metric.sign * by_cost["value"]
    return by_cost[merit > merit.cummax().shift(fill_value=-np.inf)].reset_index(drop=True)


def _settings(finalist: Finalist, trial: Trial) -> str:
    # A finalist may have left its trial's model and learning rate.
    moved = finalist.config.model != trial.config.model
    return describe(
        {
            name: value
            for name, value in trial.params.items()
            if name != "training.learning_rate" and not (moved and name.split(".")[0] == "model")
        }
    )


def finals_table(finals: Finals, trials: Sequence[Trial]) -> pd.DataFrame:
    """One row for each finalist, best first."""
    first, *others = (f"test_{metric.name}" for metric in finals.data.metrics)
    columns = ["finalist", "contender", "role", "trial", first, f"{first}_sd", *others, "seeds"]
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
            "seconds_per_epoch": each.seconds_per_epoch,
            "settings": _settings(each.finalist, trials[each.finalist.trial]),
            "learning_rate": each.finalist.config.recipe.learning_rate,
        }
        for each in finals.standings
    ]
    return pd.DataFrame(
        rows, columns=[*columns, "diverged_seeds", *COSTS, "settings", "learning_rate"]
    )
