"""Tests candidates against a reference that ran on the same seeds.

docs/statistics.md gives the method, and the error rates and power that the constants lead to.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from reca_search.analysis.records import Outcome

Array = NDArray[np.float64]

ERROR_RATE = 0.05
FIRST_LOOK = 0.95  # with less, five seeds would too often miss a gain of twice their SD
PAIRED_PORTION = 0.5  # the paired test is a second chance, so it is stricter
REFERENCE_EXPONENT = 0.45  # 1 would be Bonferroni's correction, which costs too much power
SEEDS_MATTER = 0.01  # the level of the F test that admits the paired test
POOLED_EXPONENT = 0.2  # gives back to the pooled test what its guards leave unspent
SCARCE_FREEDOM = 16  # up to here, a pair's own variance is too rough to overrule the pooled one
SPREADS_DIFFER = 1e-5  # the level of Bartlett's test: it is there for the like of a diverged seed
SPLIT_PORTION = 0.5  # finalists that are grouped by their variances look quieter than they are
POWER = 0.8
MOST_SEEDS = 100


def share_of_look(look: int) -> float:
    """The part of the error rate that a look spends. The parts of all looks add up to one."""
    return FIRST_LOOK if look == 1 else (1 - FIRST_LOOK) / (look * (look - 1))


def dunnett_tail(t: float, tests: int, freedom: int) -> float:
    """The chance that the largest |t| of `tests` comparisons with one control exceeds `t`."""
    if tests == 1:
        return float(2 * special.stdtr(freedom, -t))
    # Dunnett (1955): given the control's error z and the estimated scale s, the tests are
    # independent. SciPy integrates this by sampling, which is too coarse for a later look's level.
    z = np.linspace(-8, 8, 41)[:, None]
    log_s = np.linspace(-20 / freedom - 5 / freedom**0.5, 5 / freedom**0.5, 120)
    s = np.exp(log_s)
    density = np.exp(-(z**2) / 2 + freedom * (log_s - (s**2 - 1) / 2))
    one = special.ndtr(z - t * s * 2**0.5) + special.ndtr(-z - t * s * 2**0.5)
    return float(np.average(1 - (1 - one) ** tests, weights=density))


@cache
def critical_value(level: float, tests: int, freedom: int) -> float:
    """The |t| at which `dunnett_tail` equals `level`."""
    bonferroni = -special.stdtrit(freedom, level / tests / 2)
    return float(
        optimize.brentq(lambda t: dunnett_tail(t, tests, freedom) - level, 0, 2 * bonferroni)
    )


@dataclass(frozen=True)
class Noise:
    """One estimate of the SD of a single seed's difference, and the test that goes with it."""

    deviation: float
    tests: int  # how many comparisons the test allows for
    samples: int  # each gives a degree of freedom for every seed but one
    portion: float  # of a look's error rate

    def margin(self, seeds: int, look: int, slack: float = 0.0) -> float:
        level = ERROR_RATE * self.portion * share_of_look(look)
        critical = critical_value(level, self.tests, self.samples * (seeds - 1))
        return float((critical + slack) * self.deviation / seeds**0.5)

    def p(self, difference: float, seeds: int, look: int) -> float:
        t = abs(difference) / self.deviation * seeds**0.5
        tail = dunnett_tail(t, self.tests, self.samples * (seeds - 1))
        return min(1.0, tail / (self.portion * share_of_look(look)))


@dataclass(frozen=True)
class Contrast:
    """One candidate's mean gain over the reference."""

    difference: float
    seeds: int
    look: int
    paired: Noise | None  # only where seeds clearly move all finalists alike
    unpaired: tuple[Noise, ...]

    def _decided(self, figure: Callable[[Noise], float]) -> float:
        """A difference is shown by the paired test, or by all the unpaired ones together."""
        unpaired = max(map(figure, self.unpaired))
        return min(figure(self.paired), unpaired) if self.paired else unpaired

    @property
    def margin(self) -> float:
        """Half the width of the interval."""
        return self._decided(lambda noise: noise.margin(self.seeds, self.look))

    @property
    def p(self) -> float:
        return self._decided(lambda noise: noise.p(self.difference, self.seeds, self.look))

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
            slack = special.ndtri(POWER)
            needed = self._decided(lambda noise: noise.margin(seeds, self.look + 1, slack))
            return abs(self.difference) >= needed

        counts = range(self.seeds + 1, MOST_SEEDS + 1)
        first = bisect_left(counts, True, key=enough)
        return counts[first] if first < len(counts) else None


def _spreads_differ(variances: Array, seeds: int) -> bool:
    """Bartlett's test, from variances: SciPy's takes samples, and fails on constant ones."""
    count = len(variances)
    statistic = (seeds - 1) * (count * np.log(variances.mean()) - np.log(variances).sum())
    correction = 1 + (count + 1) / (3 * count * (seeds - 1))
    return bool(special.chdtrc(count - 1, statistic / correction) < SPREADS_DIFFER)


def _groups(variances: Array, seeds: int) -> list[list[int]]:
    """The candidates that can share a variance with the reference, row 0, and the others alone."""
    alike = sorted(range(1, len(variances)), key=lambda i: abs(np.log(variances[i] / variances[0])))
    alone = []
    while len(alike) > 1 and _spreads_differ(variances[[0, *alike]], seeds):
        alone.append([alike.pop()])
    return [alike, *alone]


def compare(
    reference: Array, candidates: Array, step: float, look: int = 1, weight: float = 1.0
) -> list[Contrast]:
    """Test each row of `candidates` against `reference`. Both have a column for each seed.

    `step` is the least by which two scores can differ, and no difference is taken to be less noisy
    than that. `weight` is these candidates' part of the look's error rate.
    """
    scores = np.vstack([reference, candidates])
    seeds = len(reference)
    variances = np.maximum(scores.var(1, ddof=1), step**2 / 2)
    contrasts = {}
    groups = _groups(variances, seeds)
    if len(groups) > 1:
        weight *= SPLIT_PORTION
    for group in groups:
        count, portion = len(group), weight * len(group) / len(candidates)
        rows = scores[[0, *group]]
        # What is left of the variance once each seed's shared effect is taken out.
        residual = (rows - rows.mean(0)).var(1, ddof=1).sum() / count
        seed_effect = (count + 1) * rows.mean(0).var(ddof=1) / max(residual, step**2 / 2)
        pairs = special.fdtrc(seeds - 1, count * (seeds - 1), seed_effect) < SEEDS_MATTER
        pooled = 2 * variances[[0, *group]].mean()
        scarce = (count + 1) * (seeds - 1) <= SCARCE_FREEDOM
        eased = count**POOLED_EXPONENT if scarce else 1
        for row in group:
            unpaired = pooled if scarce else max(pooled, variances[0] + variances[row])
            differences = scores[row] - reference
            paired = max(2 * residual, differences.var(ddof=1), step**2) ** 0.5
            contrasts[row] = Contrast(
                float(differences.mean()),
                seeds,
                look,
                Noise(paired, count, count, portion * PAIRED_PORTION) if pairs else None,
                (
                    Noise(unpaired**0.5, count, count + 1, portion * eased),
                    # Pooling hides one noisy finalist: the gain must exceed each one's own noise.
                    Noise(variances[row] ** 0.5, 1, 1, portion),
                    # The reference's luck enters every test, so its guard tightens with them.
                    Noise(variances[0] ** 0.5, 1, 1, portion / count**REFERENCE_EXPONENT),
                ),
            )
    return [contrasts[row] for row in sorted(contrasts)]
