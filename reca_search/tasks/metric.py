"""What a score is: its name, whether more is better, and how it is shown."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

# A network's value for each of its task's metrics, by name. Every task also reports its `loss`.
Scores = Mapping[str, float]
# Orders scores from worse to better.
Rank = tuple[float, float]


@dataclass(frozen=True)
class Metric:
    """With the unit "%", a score is a fraction, shown in per cent, and a difference in points."""

    name: str  # in records and column names
    label: str  # for people
    direction: Literal["maximize", "minimize"]
    unit: str = ""

    @property
    def sign(self) -> int:
        """A score or a difference times this is higher when it is better."""
        return 1 if self.direction == "maximize" else -1

    def rank(self, scores: Scores) -> Rank:
        """On little data scores often tie, and then the lower loss is the better."""
        return self.sign * scores[self.name], -scores.get("loss", 0.0)

    def loss(self, scores: Scores) -> float:
        """The smoothest measure of a run that there is. Lower is better."""
        return scores.get("loss", -self.sign * scores[self.name])

    @property
    def default_margin(self) -> float:
        """A difference too small to matter. Only for an accuracy can we know one."""
        return 0.01 if self.unit == "%" or self.name.lower() in ("accuracy", "acc", "top1") else 0.0

    @property
    def scale(self) -> int:
        """What a score is multiplied by before people read it."""
        return 100 if self.unit == "%" else 1

    @property
    def title(self) -> str:
        return self.label[:1].upper() + self.label[1:]

    @property
    def heading(self) -> str:
        return f"{self.label} ({self.unit})" if self.unit else self.label

    @property
    def difference_unit(self) -> str:
        return "points" if self.unit == "%" else self.unit or f"in {self.label}"

    def figure(self, score: float, sign: str = "") -> str:
        """A score or a difference without its unit. With the sign "+", a positive one shows it."""
        if self.unit == "%":
            return f"{100 * score:{sign}z.2f}"
        return f"{score:{sign}z.0f}" if abs(score) >= 1000 else f"{score:{sign}z.4g}"

    def text(self, score: float) -> str:
        return self.figure(score) + ("%" if self.unit == "%" else f" {self.unit}".rstrip())

    def bounded(self, difference: float) -> float:
        """The nearest difference that two scores can have."""
        return max(-1.0, min(1.0, difference)) if self.unit == "%" else difference

    def project(self, score: float, start: float, end: float) -> float:
        """Where `score` would end if it changed as another did from `start` to `end`.

        A fraction's odds change by the same factor, and so does a positive quantity such as a
        loss. Anything else changes by the same amount.
        """
        if self.unit == "%":
            odds = _odds(score) * _odds(end) / _odds(start)
            return odds / (1 + odds)
        return score * end / start if min(score, start, end) > 0 else score + end - start


def _odds(fraction: float) -> float:
    # The small constant keeps the odds of 0 and of 1 finite.
    return (fraction + 1e-3) / (1 - fraction + 1e-3)
