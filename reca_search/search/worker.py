"""The actor that Tune places and calls, once for each epoch."""

from typing import TYPE_CHECKING, Any

import ray
from ray import tune

from reca_search.search.cards import Seat
from reca_search.search.jobs import Order, Report
from reca_search.search.supplies import Supplies, this_node

if TYPE_CHECKING:
    from reca_search.search.runner import Runner


class Envelope:
    """Carries a report. Tune keeps every trial's last result, so the driver empties this."""

    def __init__(self, report: Report) -> None:
        self._content = [report]

    def take(self) -> Report:
        return self._content.pop()


class Worker(tune.Trainable):
    """Trains in its own process on a CPU, and in its card's on a GPU."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        plan = config["order"].plan
        return tune.PlacementGroupFactory([{"CPU": plan.threads, "GPU": plan.gpu_share}])

    def setup(self, config: dict[str, Any], supplies: Supplies, cards: Any) -> None:  # type: ignore[override]
        self._order: Order = config["order"]
        gpus = [f"GPU {card}" for card in ray.get_runtime_context().get_accelerator_ids()["GPU"]]
        place = ", ".join([f"node {this_node()[:8]}", *gpus])
        self._runner: Runner | Seat
        if gpus:
            self._runner = Seat(cards, place)
        else:
            from reca_search.search import runner  # only here, since it needs torch

            self._runner = runner.Runner(supplies, place)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._order = new_config["order"]
        self._runner.drop()
        return True

    def step(self) -> dict[str, Any]:
        return {"envelope": Envelope(self._runner.epoch(self._order))}

    def cleanup(self) -> None:
        self._runner.drop()
