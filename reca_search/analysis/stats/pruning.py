"""What pruned trials would have scored, and whether pruning ranked trials well."""

from collections.abc import Sequence
from functools import cache
from statistics import fmean

import numpy as np
import pandas as pd

from reca_search.store.records import Manifest, Trial

FEWEST_TO_CORRELATE = 3


def projected_scores(trials: Sequence[Trial]) -> dict[int, float]:
    """A last-epoch score for each finished or pruned trial, by its number.

    A pruned trial is compared with the trials that went further, at the epoch where it stopped:
    its score is taken to change from there as theirs did. They are its own contender's if any went
    the whole way, so a slow starter is not marked down.
    """
    ended = [t for t in trials if t.state in ("COMPLETE", "PRUNED")]
    sound = [t for t in ended if t.curve and not t.diverged]
    longest = max((len(t.curve) for t in sound), default=0)
    furthest = [t for t in sound if len(t.curve) == longest]

    @cache
    def guide(contender: str, epochs: int) -> tuple[float, float]:
        guides = [t for t in furthest if t.contender == contender] or furthest
        return fmean(t.curve[epochs - 1] for t in guides), fmean(t.curve[-1] for t in guides)

    def projected(trial: Trial) -> float:
        if len(trial.curve) == longest:
            return trial.curve[-1]
        return trial.metric.project(trial.curve[-1], *guide(trial.contender, len(trial.curve)))

    scores = {t.number: projected(t) for t in sound}
    # At the score of guessing, a few diverged trials would drown every other effect.
    worst = min(scores.values(), key=lambda score: trials[0].metric.sign * score, default=0.0)
    return {t.number: scores.get(t.number, worst) for t in ended if t.diverged or t.curve}


def audit(trials: Sequence[Trial], manifest: Manifest) -> pd.DataFrame:
    """For each family and rung, how well the ranking there predicted the final one."""
    rows = []
    for family in manifest.families:
        own = [t for t in trials if t.contender == family and t.state in ("COMPLETE", "PRUNED")]
        finished = [t for t in own if t.state == "COMPLETE"]
        winner = max(finished, key=lambda t: t.standing, default=None)
        for rung in manifest.rungs:
            reached = [t for t in own if len(t.curve) >= rung]
            if not reached:
                continue
            scores = pd.DataFrame([(t.curve[rung - 1], t.curve[-1]) for t in finished])
            varied = len(finished) >= FEWEST_TO_CORRELATE and (scores.nunique() > 1).all()
            rows.append(
                (
                    family,
                    rung,
                    len(reached),
                    sum(len(t.curve) == rung and not t.diverged for t in reached),
                    len(finished),
                    scores.corr("spearman").iloc[0, 1] if varied else np.nan,
                    winner and 1 + sum(t.rank(rung - 1) > winner.rank(rung - 1) for t in reached),
                )
            )
    columns = ["contender", "rung", "reached", "pruned", "finished", "correlation", "winner_rank"]
    return pd.DataFrame(rows, columns=columns).astype({"winner_rank": "Int64"})
