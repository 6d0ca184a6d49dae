"""A paired t test of two contenders that ran on the same seeds. docs/statistics.md has the rest."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import special

from reca_search.analysis.records import Outcome
from reca_search.analysis.stats.spending import critical_t, nominal_levels
from reca_search.store.contest import Look, with_look

ERROR_RATE = 0.05
POWER = 0.8
MOST_SEEDS = 100


@dataclass(frozen=True)
class PairedTest:
    """The test at the last of `looks`. A positive gain favours the candidate."""

    gains: NDArray[np.float64]  # one for each seed
    looks: tuple[Look, ...]
    tests: int  # that share the error rate, by Bonferroni's rule
    margin: float = 0.0  # of equivalence
    resolution: float = 0.0  # scores that tie are not free of noise, so the SD is at least this

    @cached_property
    def gain(self) -> float:
        return float(self.gains.mean())

    @cached_property
    def deviation(self) -> float:
        return max(float(self.gains.std(ddof=1)), self.resolution)

    @property
    def seeds(self) -> int:
        return len(self.gains)

    @property
    def level(self) -> float:
        return nominal_levels(self.looks, ERROR_RATE / self.tests)[-1]

    @cached_property
    def half_width(self) -> float:
        """Of the interval, which holds for all tests and all looks together."""
        return float(critical_t(self.level, self.seeds) * self.deviation / self.seeds**0.5)

    @property
    def p(self) -> float:
        """Scaled to be under ERROR_RATE exactly when the interval leaves out zero."""
        if not self.deviation:
            return float(self.gain == 0)
        t = abs(self.gain) / self.deviation * self.seeds**0.5
        return min(1.0, float(2 * special.stdtr(self.seeds - 1, -t)) * ERROR_RATE / self.level)

    @property
    def outcome(self) -> Outcome:
        if abs(self.gain) > self.half_width:
            return "better" if self.gain > 0 else "worse"
        return "equivalent" if abs(self.gain) + self.half_width < self.margin else "unclear"

    def _half_width_with(self, seeds: int, slack: float = 0.0) -> float:
        """What one more look would give, if the SD stays as it is."""
        sequential = self.looks[-1].share < 1  # otherwise the test is simply made anew
        part = with_look(self.looks, seeds, seeds)[-1].share if sequential else 1.0
        t = critical_t(ERROR_RATE / self.tests * part, seeds)
        return float((t + slack) * self.deviation / seeds**0.5)

    def chance_to_settle(self, seeds: int) -> float:
        """The predictive power (Spiegelhalter et al., 1986) of a look at that many seeds in all."""
        reach = self._half_width_with(seeds)
        spread = self.deviation * (1 / self.seeds - 1 / seeds) ** 0.5

        def between(low: float, high: float) -> float:
            ends = (np.array([low, high]) - abs(self.gain)) / spread
            return float(np.diff(special.stdtr(self.seeds - 1, ends))[0])

        # It stays unclear if the mean ends within reach of zero, but too far out to be equivalent.
        equivalent = min(reach, max(0.0, self.margin - reach))
        return 1 - between(-reach, reach) + between(-equivalent, equivalent) if spread else 0.0

    def seeds_to_settle(self) -> int | None:
        """The seeds with which one more look would probably settle a gain of this size."""

        def enough(seeds: int) -> bool:
            needed = self._half_width_with(seeds, special.ndtri(POWER))
            return needed < max(abs(self.gain), self.margin - abs(self.gain))

        counts = range(self.seeds + 1, MOST_SEEDS + 1 if self.outcome == "unclear" else 0)
        first = bisect_left(counts, True, key=enough)
        return counts[first] if first < len(counts) else None
