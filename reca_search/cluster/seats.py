"""Spreads trials over all cards before any two share one.

Ray would fill one card before it uses the next. So a card's first seat asks for just over half of
it, which no two trials can have together. The other seats divide the rest, and are given out only
while every first seat is taken.
"""

from reca_search.cluster.resources import ResourcePlan

_WHOLE, _FIRST = 10_000, 5_001  # Ray counts in ten-thousandths


class Seats:
    """Which of Tune's trials have a first seat, and whether Ray has placed them yet."""

    def __init__(self) -> None:
        self._placed: dict[str, bool] = {}

    def share(self, plan: ResourcePlan) -> float | None:
        """How much of a GPU the next trial is to ask for, or None if it has to wait."""
        if plan.per_card <= 1:
            return plan.per_card
        if len(self._placed) < plan.cards:
            return _FIRST / _WHOLE
        if all(self._placed.values()):
            return (_WHOLE - _FIRST) // (plan.per_card - 1) / _WHOLE
        return None

    def give(self, trial_id: str, share: float) -> None:
        if share > 0.5:
            self._placed[trial_id] = False

    def placed(self, trial_id: str) -> None:
        if trial_id in self._placed:
            self._placed[trial_id] = True

    def leave(self, trial_id: str) -> None:
        self._placed.pop(trial_id, None)
