"""The tables as people read them: chosen columns, headings and rounded figures."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from reca_search.analysis.learned import symbol
from reca_search.analysis.study_analysis import StudyAnalysis
from reca_search.settings import counted
from reca_search.tasks.metric import Metric

MISSING = "–"
SETTINGS = "Settings"  # the one column that is too wide for a terminal or a printed page
TOP_TRIALS = 10


@dataclass(frozen=True)
class Column:
    heading: str
    cells: list[str]
    numeric: bool


@dataclass(frozen=True)
class Table:
    """Figures as text. Whatever shows it escapes the text in its own way."""

    title: str
    columns: list[Column]

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*(column.cells for column in self.columns), strict=True))

    def without(self, *headings: str) -> "Table":
        return Table(self.title, [c for c in self.columns if c.heading not in headings])


def _magnitude(count: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if float(f"{count:.3g}") >= size:
            return f"{count / size:#.3g}".rstrip(".") + suffix
    return f"{count:.0f}"


def _figure(value: float) -> str:
    return f"{value:z.4f}"


def _text(heading: str, values: pd.Series) -> Column:
    return Column(heading, [" ".join(str(value).split()) for value in values.fillna("")], False)


def _numbers(heading: str, values: pd.Series, show: Callable[[Any], str] = str) -> Column:
    return Column(heading, [MISSING if pd.isna(v) else show(v) for v in values], True)


def _range(heading: str, low: pd.Series, high: pd.Series, show: Callable[[Any], str]) -> Column:
    return Column(
        heading, [f"{show(a)} to {show(b)}" for a, b in zip(low, high, strict=True)], True
    )


def _costs(frame: pd.DataFrame) -> list[Column]:
    columns = [_numbers("Params", frame["parameters"], _magnitude)]
    if not frame["folded_parameters"].equals(frame["parameters"]):
        columns.append(_numbers("Folded", frame["folded_parameters"], _magnitude))
    if frame["flops"].any():
        columns.append(_numbers("FLOPs", frame["flops"], _magnitude))
    return [
        *columns,
        _numbers("s/epoch", frame["seconds_per_epoch"], lambda s: f"{s:.{2 if s < 10 else 0}f}"),
    ]


def _settings(frame: pd.DataFrame) -> list[Column]:
    return [_text(SETTINGS, frame["settings"])] if any(frame["settings"]) else []


def run_length(results: StudyAnalysis) -> str:
    lengths = (trial.config.recipe.length for trial in results.records if trial.config.recipe.steps)
    return next(lengths, counted(results.manifest.epochs, "epoch"))


def training(results: StudyAnalysis) -> str:
    """The settings with which the runs trained, whether the recipe or the study chose them."""
    configs = [trial.config for trial in results.records]
    configs += [finalist.config for finalist in results.finals.contest.finalists]
    parts = []
    optional = ("warmup_steps", "gradient_clip", "label_smoothing")
    used = [name for name in optional if any(getattr(each.recipe, name) for each in configs)]
    for name in ("optimizer", "learning_rate", "batch_size", "weight_decay", *used):
        first, *others = {getattr(config.recipe, name) for config in configs}
        parts.append(f"{name.replace('_', ' ')} {'varies' if others else first}")
    return ", ".join(parts)


def verdict(results: StudyAnalysis) -> Table:
    return _comparisons(results.verdict.table(), results, "Reference", "its reference's")


def comparisons(results: StudyAnalysis) -> Table:
    frame = results.verdict.table(others=True)
    return _comparisons(frame, results, "Against", "another's")


def _comparisons(frame: pd.DataFrame, results: StudyAnalysis, rival: str, less: str) -> Table:
    metric = results.metric
    signed = partial(metric.figure, sign="+")
    unit = f", in {metric.difference_unit}" if metric.unit else ""
    return Table(
        f"Each finalist's {results.finals.split} {metric.label} less {less}{unit}",
        [
            _text("Finalist", frame["candidate"]),
            _text(rival, frame["baseline"]),
            _numbers("Difference", frame["difference"], signed),
            _range("95% interval", frame["low"], frame["high"], signed),
            _numbers("p", frame["p"], lambda p: "<0.001" if p < 0.001 else f"{p:.3f}"),
            _numbers("Seeds", frame["seeds"]),
            _text("Outcome", frame["outcome"]),
        ],
    )


def finals(results: StudyAnalysis) -> Table:
    frame = results.final_ranking()
    data, metric, seeds = results.manifest.data, results.metric, len(results.finals.seeds)
    scores, others = frame[f"test_{metric.name}"], []
    for other in data.metrics[1:]:
        values = frame[f"test_{other.name}"].astype(float)
        # A metric is left out where it tells nothing more.
        if all(
            ((values - dull).abs() > 1e-9).any() for dull in (scores, data.guessing[other.name])
        ):
            others.append(_numbers(other.title, values, other.figure))
    if frame["learning_rate"].nunique() > 1:
        others.append(_numbers("Rate", frame["learning_rate"], "{:.3g}".format))
    mean = f"mean of {seeds} seeds" if seeds > 1 else "one seed"
    if frame["seeds"].nunique() > 1:
        mean = "mean over seeds"
        others.append(_numbers("Seeds", frame["seeds"]))
    if any(frame["diverged_seeds"]):
        others.append(_numbers("Diverged", frame["diverged_seeds"]))
    return Table(
        f"Finals: {results.finals.split} {metric.heading}, {mean}",
        [
            _text("Finalist", frame["finalist"]),
            _numbers(metric.title, scores, metric.figure),
            _numbers("SD", frame[f"test_{metric.name}_sd"], metric.figure),
            *others,
            *_costs(frame),
            *_settings(frame),
        ],
    )


def _trials(title: str, frame: pd.DataFrame, metric: Metric) -> Table:
    return Table(
        f"{title}: validation {metric.heading}",
        [
            _text("Activation", frame["contender"]),
            _text("Role", frame["role"]),
            _numbers("Trial", frame["trial"]),
            _numbers(metric.title, frame["value"], metric.figure),
            *_costs(frame),
            *_settings(frame),
        ],
    )


def best_per_family(results: StudyAnalysis) -> Table:
    return _trials("Best of each family and baseline", results.best_per_family(), results.metric)


def best_trials(results: StudyAnalysis) -> Table:
    return _trials("Best trials", results.ranking().head(TOP_TRIALS), results.metric)


def importance(results: StudyAnalysis) -> Table:
    frame = results.importance()
    return Table(
        "Parameter importance",
        [
            _text("Parameter", frame["parameter"]),
            _numbers("Share", frame["share"], "{:.0%}".format),
            _range("90% interval", frame["low"], frame["high"], "{:.0%}".format),
            _numbers(
                f"Effect ({results.metric.difference_unit})", frame["effect"], results.metric.figure
            ),
            _numbers("Trials", frame["trials"]),
        ],
    )


def learned(results: StudyAnalysis) -> Table:
    frame = results.learned_parameters(by_layer=False)
    return Table(
        "Learned parameters, over all layers",
        [
            _text("Activation", frame["contender"]),
            _text("Parameter", frame["parameter"].map(symbol)),
            _numbers("Initial", frame["initial"], _figure),
            _numbers("Median", frame["median"], _figure),
            _range("10% to 90%", frame["q10"], frame["q90"], _figure),
            _numbers("At bound", frame["at_bound"], "{:.0%}".format),
        ],
    )


def pruning_audit(results: StudyAnalysis) -> Table:
    frame = results.pruning_audit()
    return Table(
        "Pruning audit",
        [
            _text("Family", frame["contender"]),
            _numbers("Rung (epoch)", frame["rung"]),
            _numbers("Reached", frame["reached"]),
            _numbers("Pruned here", frame["pruned"]),
            _numbers("Finished", frame["finished"]),
            _numbers("Rank correlation", frame["correlation"], "{:z.2f}".format),
            _numbers("Winner's rank here", frame["winner_rank"]),
        ],
    )


def mishaps(results: StudyAnalysis) -> Table:
    trials = results.trials
    frame = trials[(trials["state"] == "FAIL") | trials["diverged"]]
    count, frame = len(frame), frame.head(TOP_TRIALS)
    return Table(
        "Trials that failed or diverged"
        + (f": the first of {count:,}" if count > TOP_TRIALS else ""),
        [
            _text("Activation", frame["contender"]),
            _numbers("Trial", frame["trial"]),
            _text("Reason", frame["reason"]),
            *_settings(frame),
        ],
    )
