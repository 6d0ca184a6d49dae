"""One process for each GPU, which trains for all the workers that Ray has placed on that card.

See `training/lanes.py` for why they must share a process.
"""

import os
from typing import Any
from uuid import uuid4

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from reca_search.search.jobs import Order, Report
from reca_search.search.supplies import Supplies, this_node

_VISIBLE = "CUDA_VISIBLE_DEVICES"


class _Card:
    def __init__(self, visible: str, supplies: Supplies, place: str) -> None:
        os.environ[_VISIBLE] = visible
        # Imported here, before the threads start and only in this process, since they need torch.
        from reca_search.search.runner import Runner
        from reca_search.training.lanes import Lane

        self._new = lambda device: (Lane(device), Runner(supplies, place))
        self._seats: dict[str, tuple[Lane, Runner]] = {}

    def epoch(self, seat: str, order: Order) -> Report:
        if seat not in self._seats:
            self._seats[seat] = self._new(order.plan.device)
        lane, runner = self._seats[seat]
        with lane.running():
            return runner.epoch(order)

    def drop(self, seat: str) -> None:
        if seat in self._seats:
            lane, runner = self._seats[seat]
            with lane.running():
                runner.drop()


class _Keeper:
    """Starts the cards' processes. An actor ends with its maker, and workers come and go."""

    def __init__(self, supplies: Supplies, seats: int) -> None:
        self._supplies, self._seats = supplies, seats
        self._cards: dict[str, Any] = {}

    def card(self, node: str, visible: str, place: str) -> Any:
        """The card's process, started anew if it has died."""
        name = f"{node}/{visible}"
        self._cards[name] = (
            ray.remote(_Card)
            .options(
                name=name,
                get_if_exists=True,
                num_cpus=0,
                max_concurrency=self._seats,
                scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
            )
            .remote(visible, self._supplies, place)
        )
        return self._cards[name]


def keeper(supplies: Supplies, seats: int) -> Any:
    """What `Seat` needs, for as long as the caller holds it. A card has up to `seats` workers."""
    here = NodeAffinitySchedulingStrategy(this_node(), soft=False)
    return ray.remote(_Keeper).options(num_cpus=0, scheduling_strategy=here).remote(supplies, seats)


class Seat:
    """A `Runner` in the process of this worker's card."""

    def __init__(self, cards: Any, place: str) -> None:
        self._card = ray.get(cards.card.remote(this_node(), os.environ[_VISIBLE], place))
        self._name = uuid4().hex

    def drop(self) -> None:
        ray.get(self._card.drop.remote(self._name))

    def epoch(self, order: Order) -> Report:
        report: Report = ray.get(self._card.epoch.remote(self._name, order))
        return report
