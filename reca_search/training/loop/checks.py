"""What a loop may not do in silence."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import torch

from reca_search.activations.blend import Blend
from reca_search.activations.registry import find_family
from reca_search.errors import InputError
from reca_search.settings import quoted
from reca_search.tasks.metric import Metric
from reca_search.training.loop.run import LoopRun
from reca_search.training.records import Diverged, RunConfig

_USES = {
    "learning_rate": "Give run.learning_rate to its optimizer, or leave it out and set finals.tune "
    "to false",
    "batch_size": "Use run.batch_size, or leave it out",
    "weight_decay": "Use run.weight_decay or run.parameter_groups, or leave it out",
    "swap": "Use run.swap, or leave it out",
}


def _number(value: Any, what: str) -> float:
    if isinstance(value, torch.Tensor | np.ndarray) and math.prod(value.shape) == 1:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real):
        raise InputError(
            f"it yields {quoted(value)}{what}; expected a number, or a dict of numbers"
        )
    return float(value)


def read_scores(yielded: Any, metric: Metric, epoch: int) -> dict[str, float]:
    """The finite numbers that a loop has yielded, by name."""
    if not isinstance(yielded, Mapping):
        scores = {metric.name: _number(yielded, "")}
    elif metric.name in yielded:
        scores = {str(name): _number(each, f" as {name}") for name, each in yielded.items()}
    else:
        raise InputError(
            f"it yields {', '.join(map(str, yielded)) or 'an empty dict'}, but metric.name is "
            f"{metric.name}"
        )
    for name in (metric.name, "loss"):
        if not math.isfinite(scores.get(name, 0)):
            raise Diverged(f"its {name} was {scores[name]} after epoch {epoch}")
    return {name: value for name, value in scores.items() if math.isfinite(value)}


def require_finished_blends(run: LoopRun) -> None:
    """After a loop's last epoch. A blend that it never moves has refused to train already."""
    blends = [m for model in run.models for m in model.modules() if isinstance(m, Blend)]
    if (share := min((float(m.share) for m in blends if m.is_scheduled), default=1)) < 1:
        raise InputError(
            f"it ends with a blend of {share:.3g}, so its score is partly the original "
            "activation's. Raise the share to 1 with set_blend, well before the end"
        )


def require_uses(
    run: LoopRun, config: RunConfig, settings: Mapping[str, str], optimized: set[torch.Tensor]
) -> None:
    """After a loop's first epoch. `optimized` is what torch's optimizers have stepped."""
    if "activation" not in run.used:
        raise InputError(
            "it takes no activation, so all contenders would be the same. Train "
            "run.swap(model, example), or put run.activation(shape) at each site"
        )
    if optimized and run.taken and not run.called:
        raise InputError(
            "it never calls the activations that it takes. run.swap returns a copy: train that one"
        )
    for name, why in settings.items():
        if name in _USES and name not in run.used:
            raise InputError(f"it never uses `{name}`, which {why}. {_USES[name]}")
    activation, family = config.activation, find_family(config.activation.family)
    trained = [p for each in run.activations for p in each.parameters() if p.requires_grad]
    if not trained:
        return
    if activation.learning_rate and "parameter_groups" not in run.used:
        raise InputError(
            f"it never uses {family.name}'s own `learning_rate`. Give run.parameter_groups(model) "
            "to its optimizer, or set that to `shared`"
        )
    if activation.l2 not in (0, family.settings["l2"].default) and "penalty" not in run.used:
        raise InputError(
            f"it never uses {family.name}'s `l2`. Add run.penalty() to its loss, or leave that out"
        )
    if optimized and optimized.isdisjoint(trained):
        raise InputError(
            f"no optimizer trains {family.name}'s parameters. Make the optimizer after the "
            "activations, from run.parameter_groups(model)"
        )
