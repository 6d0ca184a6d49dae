"""Gives a finalist its own learning rate, from a grid that all of them share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from reca_search.config.domains import Domain, Range, is_fixed

FIRST_RATES = 3
EXTENSIONS = 4
FITTED = 4  # rates, since further ones may lie beyond a cliff that no parabola follows
# Of four points around a parabola's foot, the last exceeds the others by at most 3 times their
# range. A run that blew up without NaN does by more.
CLIFF = 4

# The validation loss of whole runs, given each one's rate and its repeat (0 or 1). That of a run
# which diverged is infinite.
Measure = Callable[[Sequence[tuple[float, int]]], list[float]]


@dataclass(frozen=True)
class Grid:
    """The rates, in rising order, and those of them that are trained first."""

    rates: tuple[float, ...]
    first: tuple[float, ...]

    @classmethod
    def of(cls, domain: Domain, searched: float) -> "Grid":
        """The grid for a study's `learning_rate`, given the rate that a finalist had in the search.

        A list is the grid itself. Otherwise the rates lie a factor of 2 apart.
        """
        if isinstance(domain, Range):
            steps = max(FIRST_RATES - 1, round(math.log2(domain.high / domain.low)))
            rates = tuple(np.geomspace(domain.low, domain.high, steps + 1).tolist())
        elif is_fixed(domain):
            rates = tuple(searched * 2.0**step for step in range(-EXTENSIONS - 1, EXTENSIONS + 2))
        else:
            listed = tuple(sorted(map(float, domain)))
            return cls(listed, listed)
        nearest = min(range(1, len(rates) - 1), key=lambda i: abs(math.log(rates[i] / searched)))
        return cls(rates, rates[nearest - 1 : nearest + 2])


def explore(grid: Grid, measure: Measure) -> dict[float, float]:
    """The loss at the first rates, and at further ones while the best is at an end."""
    losses = dict(zip(grid.first, measure([(rate, 0) for rate in grid.first]), strict=True))
    for _ in range(EXTENSIONS):
        tried = sorted(losses)
        least, inner = min(losses.values()), min((losses[r] for r in tried[1:-1]), default=math.inf)
        if inner == least < math.inf:
            break
        down = losses[tried[0]] == least
        index = grid.rates.index(tried[0]) - 1 if down else grid.rates.index(tried[-1]) + 1
        if not 0 <= index < len(grid.rates):
            break
        (losses[grid.rates[index]],) = measure([(grid.rates[index], 0)])
    return losses


def _best_first(losses: dict[float, float]) -> list[float]:
    """The rates that trained, by a parabola through those nearest the least loss."""
    trained = sorted((rate for rate in losses if losses[rate] < math.inf), key=losses.__getitem__)
    if len(trained) < FITTED:
        return trained
    places = {rate: place for place, rate in enumerate(sorted(losses))}
    near = sorted(trained, key=lambda rate: abs(places[rate] - places[trained[0]]))[:FITTED]
    *lower, last = (losses[rate] for rate in sorted(near))
    if last - max(lower) > CLIFF * (max(lower) - min(lower)):
        return trained
    parabola = np.polynomial.Polynomial.fit(np.log(near), [losses[rate] for rate in near], 2)
    return sorted(near, key=lambda rate: round(parabola(math.log(rate)), 12))


def choose_rate(losses: dict[float, float], measure: Measure, reference: float | None) -> float:
    """The best rate. `reference` is the reference's, or None to choose that one itself.

    Every seed of the finals shares the luck of this choice, which could pass for a difference
    between activations. So the reference's rate is left only for one that wins on two seeds.
    """
    best, *others = _best_first(losses) or [reference or min(losses)]
    rival = reference or next(iter(others), best)
    if rival == best or measure([(rival, 0)]) == [math.inf]:
        return best
    first, theirs, second, theirs_again = measure([(best, 0), (rival, 0), (best, 1), (rival, 1)])
    if reference is None:
        return best if first + second <= theirs + theirs_again else rival
    return best if first < theirs and second < theirs_again else rival
