"""Tests candidates against a reference, paired by seed. docs/statistics.md gives the method."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from reca_search.analysis.records import Outcome

Array = NDArray[np.float64]

ERROR_RATE = 0.05
FIRST_LOOK = 0.9
MOST_SEEDS = 100
POWER = 0.8


def share_of_look(look: int) -> float:
    """The part of the error rate that a look spends. The parts of all looks add up to one."""
    return FIRST_LOOK if look == 1 else (1 - FIRST_LOOK) / (look * (look - 1))


def dunnett_tail(t: float, tests: int, freedom: float) -> float:
    """The chance that the largest of `tests` |t| statistics with one control exceeds `t`."""
    # Dunnett (1955): given the control's error z and the scale s, the tests are independent.
    z = np.linspace(-8, 8, 81)[:, None]
    log_s = np.linspace(-20 / freedom - 4 / freedom**0.5, 4 / freedom**0.5, 200)
    s = np.exp(log_s)
    weight = np.exp(-(z**2) / 2 + freedom * (log_s - (s**2 - 1) / 2))
    one = special.ndtr(z - t * s * 2**0.5) + special.ndtr(-z - t * s * 2**0.5)
    return float(np.average(1 - (1 - one) ** tests, weights=weight))


@cache
def critical_value(level: float, tests: int, freedom: float) -> float:
    """The |t| at which `dunnett_tail` equals `level`."""
    return float(optimize.brentq(lambda t: dunnett_tail(t, tests, freedom) - level, 0, 1e9))


@dataclass(frozen=True)
class Contrast:
    """One candidate's mean gain over the reference, and what is known of its noise."""

    difference: float
    deviation: float  # of one seed's difference
    seeds: int
    pooled: int  # how many candidates `deviation` was estimated from
    weight: float  # the part of a look's error rate that these candidates share
    look: int

    def _margin(self, seeds: int, look: int) -> float:
        level = ERROR_RATE * self.weight * share_of_look(look)
        critical = critical_value(level, self.pooled, self.pooled * (seeds - 1))
        return float(critical * self.deviation / seeds**0.5)

    @property
    def margin(self) -> float:
        """Half the width of the interval."""
        return self._margin(self.seeds, self.look)

    @property
    def p(self) -> float:
        t = abs(self.difference) / self.deviation * self.seeds**0.5
        tail = dunnett_tail(t, self.pooled, self.pooled * (self.seeds - 1))
        return min(1.0, tail / (self.weight * share_of_look(self.look)))

    @property
    def outcome(self) -> Outcome:
        if abs(self.difference) <= self.margin:
            return "unclear"
        return "better" if self.difference > 0 else "worse"

    def seeds_to_settle(self) -> int | None:
        """The seeds with which the next look would probably show a difference of this size."""
        if self.outcome != "unclear":
            return None

        def enough(seeds: int) -> bool:
            slack = special.ndtri(POWER) * self.deviation / seeds**0.5
            return bool(abs(self.difference) >= self._margin(seeds, self.look + 1) + slack)

        counts = range(self.seeds + 1, MOST_SEEDS + 1)
        first = bisect_left(counts, True, key=enough)
        return counts[first] if first < len(counts) else None


def compare(
    reference: Array, candidates: Array, look: int = 1, weight: float = 1.0, step: float = 1e-4
) -> list[Contrast]:
    """Test each row of `candidates` against `reference`; both have a column for each seed."""
    differences = candidates - reference
    count, seeds = differences.shape
    return [
        Contrast(
            float(row.mean()), max(float(row.std(ddof=1)), step), seeds, 1, weight / count, look
        )
        for row in differences
    ]
