"""Lan and DeMets's (1983) alpha spending: how the looks at a comparison share its error rate."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy import special

from reca_search.store.contest import Look

_PATHS = 2**13


def critical_t(level: float, seeds: int) -> float:
    """The |t| that a two-sided test at this level asks for."""
    return float(-special.stdtrit(seeds - 1, level / 2))


def _share_new(earlier: Sequence[tuple[int, float]], seeds: int, level: float) -> float:
    """Of the false claims that a look makes, the share that no earlier one has made.

    `earlier` has each look's seeds and level. Scores are drawn such that this look's t is past its
    boundary, which keeps the estimate as exact for a level of 0.0001 as for 0.05.
    """
    random = np.random.default_rng(0)
    counts = np.array([*(n for n, _ in earlier), seeds])[:, None]
    added = np.diff(counts, axis=0, prepend=0)
    means = random.standard_normal((len(counts), _PATHS)) / added**0.5
    means -= (added * means).sum(0) / seeds
    within = 2 * random.standard_gamma((added - 1) / 2, means.shape)  # χ², which may have no df
    error = ((within + added * means**2).sum(0) / (seeds - 1) / seeds) ** 0.5
    means -= error * special.stdtrit(seeds - 1, level / 2 * (np.arange(_PATHS) + 0.5) / _PATHS)
    sums, squares = (added * means).cumsum(0), (within + added * means**2).cumsum(0)
    t = sums / ((counts * squares - sums**2) / (counts - 1)) ** 0.5
    boundaries = np.array([critical_t(each, n) for n, each in earlier])[:, None]
    return float((np.abs(t[:-1]) < boundaries).all(0).mean())


@cache
def nominal_levels(looks: tuple[Look, ...], error_rate: float) -> tuple[float, ...]:
    """The level of each look's t test, at which it adds just its own part of `error_rate`."""
    if len(looks) == 1:
        return (error_rate * looks[0].share,)
    levels = nominal_levels(looks[:-1], error_rate)
    earlier = [(look.seeds, level) for look, level in zip(looks, levels, strict=False)]
    part = error_rate * looks[-1].share
    low, high = part, error_rate * sum(look.share for look in looks)
    for _ in range(10):
        level = (low * high) ** 0.5
        spends = level * _share_new(earlier, looks[-1].seeds, level)
        low, high = (level, high) if spends <= part else (low, level)
    return (*levels, low)
