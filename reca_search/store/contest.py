"""The record of the finals: who takes part, and the looks that each comparison has had."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from reca_search.config.domains import Domain
from reca_search.config.space import Role
from reca_search.training.records import RunConfig

PLANNED_SHARE = 0.9  # of a comparison's error rate. The rest is kept for later extensions.


@dataclass(frozen=True)
class Finalist:
    """A configuration that the finals retrain: a family's best, or a baseline."""

    key: str  # the folder of its runs
    name: str  # unique among the finalists: "reca", "reca #2", "relu on resnet32"
    contender: str
    role: Role
    trial: int  # the search trial that it comes from
    config: RunConfig
    tuned_over: Domain | None = None  # the study's learning rate, if its own was tuned from that


@dataclass(frozen=True)
class Look:
    """One test of a comparison, on its first so many seeds."""

    seeds: int
    share: float  # of the comparison's error rate
    planned: int  # the most seeds that were planned at the first look


def with_look(looks: tuple[Look, ...], seeds: int, most: int) -> tuple[Look, ...]:
    """`looks` and one more, under a plan that goes up to `most` seeds.

    The first plan is spent in proportion to its seeds, and each look past it gets half of the rest.
    What a comparison that stopped early left of the plan is lost: only unpromising ones stop, and
    to move their share to more seeds would add false claims.
    """
    planned, before = (looks[0].planned, looks[-1].seeds) if looks else (max(seeds, most), 0)
    if seeds <= planned:
        return (*looks, Look(seeds, PLANNED_SHARE * (seeds - before) / planned, planned))
    extensions = 1 + sum(look.seeds > planned for look in looks)
    return (*looks, Look(seeds, (1 - PLANNED_SHARE) / 2**extensions, planned))


@dataclass(frozen=True)
class Pairing:
    """The looks at two finalists. Only the last can be waiting for runs."""

    keys: tuple[str, ...]  # sorted
    looks: tuple[Look, ...] = ()
    stopped_at: int = 0  # it gets no more seeds under a plan of at most so many


@dataclass(frozen=True)
class Contest:
    """The finals. Nothing is ever taken out, since what was seen counts in every later test."""

    finalists: tuple[Finalist, ...] = ()  # on each model the baselines, then the candidates
    others: tuple[Finalist, ...] = ()  # that were finalists, or began before the rest were known
    pairings: tuple[Pairing, ...] = ()
    first_seeds: int = 0  # that every finalist runs
    margin: float = 0.0

    @property
    def everyone(self) -> tuple[Finalist, ...]:
        return (*self.finalists, *self.others)

    @cached_property
    def pairs(self) -> list[tuple[Finalist, Finalist]]:
        """Each candidate with every baseline on its model, then with the other candidates there."""
        candidates, baselines = (
            [each for each in self.finalists if each.role == role]
            for role in ("candidate", "baseline")
        )
        pairs = [*itertools.product(candidates, baselines), *itertools.combinations(candidates, 2)]
        return [(a, b) for a, b in pairs if a.config.model == b.config.model]

    def reference(self, finalist: Finalist) -> Finalist | None:
        """The first baseline on its model."""
        first = next(each for each in self.finalists if each.config.model == finalist.config.model)
        return first if first.role == "baseline" else None

    @cached_property
    def _by_keys(self) -> dict[tuple[str, ...], Pairing]:
        return {each.keys: each for each in self.pairings}

    def pairing(self, first: Finalist, second: Finalist) -> Pairing:
        keys = tuple(sorted((first.key, second.key)))
        return self._by_keys.get(keys) or Pairing(keys)

    def seeds(self, finalist: Finalist) -> int:
        """How many a finalist is to run."""
        own = [self.pairing(a, b) for a, b in self.pairs if finalist.key in (a.key, b.key)]
        return max([self.first_seeds, *(look.seeds for each in own for look in each.looks)])

    def with_pairings(self, changed: Iterable[Pairing]) -> "Contest":
        merged = self._by_keys | {each.keys: each for each in changed}
        return replace(self, pairings=tuple(merged.values()))

    def among(self, finalists: tuple[Finalist, ...], early: Iterable[Finalist] = ()) -> "Contest":
        """The contest with these finalists, and with the `early` ones on record."""
        rest = {each.key: each for each in (*self.everyone, *early)}
        for each in finalists:
            rest.pop(each.key, None)
        return replace(self, finalists=finalists, others=tuple(rest.values()))
