"""How far each parameter moves the score where it applies. docs/statistics.md gives the method."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.ensemble import ExtraTreesRegressor

from reca_search.analysis.stats.pruning import projected_scores
from reca_search.store.records import Trial

Array = NDArray[np.float64]

# Other parameters exist only under one value of these, so they cannot be shuffled alone.
BRANCHES = ("activation", "model")
COLUMNS = ["parameter", "share", "low", "high", "effect", "trials"]
FEWEST_TRIALS = 4
TRIALS_PER_PARAMETER = 5
TREES = 100
RESAMPLES = 400
TOO_FEW = "Too few trials to tell"
INACTIVE = -1.0  # active values are coded from 0 to 1


@dataclass(frozen=True)
class Importance:
    """The shares, largest first, and what they were estimated from."""

    table: pd.DataFrame
    note: str  # why the shares cannot be relied on, if they cannot
    points: pd.DataFrame  # each trial's parameters, with its projected `score`
    trends: dict[str, pd.Series] = field(default_factory=dict)  # mean score by parameter value


def is_numeric(values: pd.Series) -> bool:
    """Whether a parameter's values lie on a scale."""
    return pd.api.types.infer_dtype(values) in ("floating", "integer", "mixed-integer-float")


def least_positive(values: pd.Series) -> float | None:
    """Where a log scale begins. A baseline or an earlier space can hold a value below it: 0."""
    positive = values[values > 0]
    return float(positive.min()) if len(positive) else None


def _coded(values: pd.Series, log: bool) -> Array:
    active = values.dropna()
    if is_numeric(active):
        codes = active.astype(float)
        if log and (least := least_positive(codes)):
            codes = np.log(codes.clip(lower=least / 10))
    else:
        codes = pd.Series(pd.factorize(active)[0], active.index)
    scaled = (codes - codes.min()) / (codes.max() - codes.min())
    return np.asarray(scaled.reindex(values.index, fill_value=INACTIVE), float)


class _Surrogate:
    """A forest that predicts each trial only from the trees that did not see it."""

    def __init__(self, features: Array, target: Array) -> None:
        self.forest = ExtraTreesRegressor(TREES, bootstrap=True, random_state=0)
        self.forest.fit(features, target)
        self.unseen = np.ones((TREES, len(target)), bool)
        for unseen, seen in zip(self.unseen, self.forest.estimators_samples_, strict=True):
            unseen[seen] = False
        self.features = features

    def predict(self, rows: NDArray[np.intp], column: int, values: Array) -> Array:
        """The score of each of `rows` if `column` held `values`, which is (variants, rows)."""
        variants = np.tile(self.features[rows].astype(np.float32), (len(values), 1, 1))
        variants[..., column] = values
        total = np.zeros(variants.shape[:2])
        for tree, unseen in zip(self.forest.estimators_, self.unseen[:, rows], strict=True):
            if unseen.any():
                flat = variants[:, unseen].reshape(-1, variants.shape[-1])
                total[:, unseen] += tree.predict(flat, check_input=False).reshape(len(values), -1)
        return np.asarray(total / np.maximum(self.unseen[:, rows].sum(0), 1))


def _branch_offsets(points: pd.DataFrame, names: list[str]) -> tuple[dict[str, pd.Series], Array]:
    """Each activation's and model's offset from the mean score, and what they leave unexplained."""
    residual = points["score"] - points["score"].mean()
    if not names:
        return {}, residual.to_numpy()
    levels = [pd.get_dummies(points[name], dtype=float) for name in names]
    design = np.hstack(levels)
    fitted = np.linalg.lstsq(design, residual)[0]
    parts = np.split(fitted, np.cumsum([level.shape[1] for level in levels])[:-1])
    offsets = {
        name: pd.Series(part, level.columns)
        for name, part, level in zip(names, parts, levels, strict=True)
    }
    return offsets, residual.to_numpy() - design @ fitted


def _variances(
    points: pd.DataFrame, names: list[str], log_scaled: Collection[str]
) -> tuple[dict[str, Array], dict[str, pd.Series]]:
    """The variance that each parameter causes (the estimate, then resamples), and its trend."""
    random = np.random.default_rng(0)
    offsets, residual = _branch_offsets(points, [name for name in names if name in BRANCHES])
    settings = [name for name in names if name not in BRANCHES]
    variances, trends = {}, {}
    unexplained = residual
    if settings:
        features = np.column_stack([_coded(points[n], n in log_scaled) for n in settings])
        surrogate = _Surrogate(features, residual)
        everyone = np.arange(len(points))
        unexplained = residual - surrogate.predict(everyone, 0, features[None, :, 0])[0]
    for column, name in enumerate(settings):
        rows = np.flatnonzero(points[name].notna())
        codes = features[rows, column]
        shuffles = np.clip(4000 // len(rows), 4, 40)
        shuffled = surrogate.predict(rows, column, random.choice(codes, (shuffles, len(rows))))
        # Swapping a value for an independent one adds twice its variance to the squared error.
        loss = (((residual[rows] - shuffled) ** 2).mean(0) - unexplained[rows] ** 2) / 2
        # A trial counts twice, as it is scored and as it trains the forest, but is drawn once.
        errors = 2 * random.choice(loss - loss.mean(), (RESAMPLES, len(rows))).mean(1)
        variances[name] = loss.mean() + np.r_[0, errors]

        distinct = np.unique(codes, return_index=True)[1]
        grid = distinct[np.unique(np.linspace(0, len(distinct) - 1, 16).round().astype(int))]
        sample = random.permutation(rows)[:200]
        trend = surrogate.predict(sample, column, codes[grid, None]).mean(1)
        level = (points["score"].to_numpy() - residual)[rows].mean()
        trends[name] = pd.Series(level + trend, points[name].iloc[rows[grid]].to_numpy())

    noise = (unexplained**2).sum() / max(1, len(points) - sum(map(len, offsets.values())))
    for name, offset in offsets.items():
        levels = pd.Series(residual).groupby(points[name])
        errors = (np.fmax(levels.var(), noise) / levels.size())[offset.index].to_numpy() ** 0.5
        draws = offset.to_numpy() + errors * random.standard_normal((RESAMPLES, len(offset)))
        # Noise alone spreads the offsets by this much, and twice as much in the resamples.
        chance = (errors**2).mean() * (1 - 1 / len(offset))
        variances[name] = np.r_[offset.var(ddof=0) - chance, draws.var(1) - 2 * chance]
        trends[name] = points["score"].mean() + offset - points[name].map(offset).mean()
    return variances, trends


def _note(table: pd.DataFrame, points: pd.DataFrame) -> str:
    trials = len(points)
    # With one trial for each activation, nothing shows how large the noise is.
    wanted = max(TRIALS_PER_PARAMETER * len(table), 2 * points["activation"].nunique())
    if trials < wanted:
        return f"{TOO_FEW} with confidence: {trials}, where about {wanted} are needed."
    notes = []
    if not table["low"].any():
        notes.append("No parameter's effect stands out from the noise between trials.")
    if sparse := ", ".join(table["parameter"][table["trials"] < TRIALS_PER_PARAMETER]):
        notes.append(f"{TOO_FEW} for {sparse}.")
    return " ".join(notes)


def estimate_importance(trials: Sequence[Trial], log_scaled: Collection[str]) -> Importance:
    """Each searched parameter's share, from the finished, pruned and diverged trials."""
    scores = projected_scores(trials)
    points = pd.DataFrame(
        [
            {**t.params, "activation": t.contender, "score": scores[t.number]}
            for t in trials
            if t.number in scores
        ]
    )
    names = [name for name in points if name != "score" and points[name].nunique() > 1]
    if len(points) < FEWEST_TRIALS or not names:
        note = f"{TOO_FEW} which parameters matter: {len(points)} ended with a score."
        return Importance(pd.DataFrame(columns=COLUMNS), note, points)

    variances, trends = _variances(points, names, log_scaled)
    # Rounding clears the residue that identical scores leave.
    variance = np.array([variances[name] for name in names]).round(14).clip(min=0)
    total = variance.sum(0)
    shares = np.divide(variance, total, out=np.zeros_like(variance), where=total > 0)
    low, high = np.quantile(shares[:, 1:], [0.05, 0.95], axis=1)
    share, counts = shares[:, 0], points[names].count().to_numpy()
    # A handful of trials resample to a narrow interval that means nothing.
    sparse = counts < TRIALS_PER_PARAMETER
    low = np.where(sparse, 0.0, np.minimum(low, share))
    high = np.where(sparse, 1.0, np.maximum(high, share))
    columns = names, share, low, high, variance[:, 0] ** 0.5, counts
    table = pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)))
    note = _note(table, points)
    table = table.sort_values("share", ascending=False, kind="stable", ignore_index=True)
    return Importance(table, note, points, trends)
