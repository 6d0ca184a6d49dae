"""Asynchronous successive halving (Li et al., 2020), over the stored curves of one contender."""

import math
from collections.abc import Sequence

from reca_search.tasks.metric import Rank

# A family's first trials are never stopped. The first is its default setting, and all give TPE
# final scores that no early rung has selected, where a slow starter would have been lost.
SPARED = 3


def spared(openers: int) -> int:
    """How many trials of a family with so many `Contender.openers` are never stopped."""
    return max(SPARED, openers)


def passing(arrivals: int, reduction: int) -> int:
    """How many of the trials that have reached a rung are good enough to go on."""
    return max(1, arrivals // reduction)


def passes(rank: Rank, rivals: Sequence[Rank], reduction: int) -> bool:
    """Whether a trial goes on from a rung, given its rivals' ranks there. An exact tie does."""
    return sum(rival > rank for rival in rivals) < passing(len(rivals) + 1, reduction)


def expected_epochs(
    trials: float, epochs: int, rungs: Sequence[int], reduction: int, spared: float = SPARED
) -> float:
    """The epochs that `trials` trials of one family train in all, if they come in no order."""
    total, arrivals, start = 0.0, float(trials), 0
    for rung in rungs:
        total += arrivals * (rung - start)
        arrivals = sum(
            min(1, arrivals - before)
            * (1 if before < spared else passing(before + 1, reduction) / (before + 1))
            for before in range(math.ceil(arrivals))
        )
        start = rung
    return total + arrivals * (epochs - start)
