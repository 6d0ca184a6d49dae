"""For a hand-written training loop: what a study does with the activations' own parameters."""

from typing import Any

import torch
from torch import Tensor, nn

from reca_search.activations.parametric import ParametricActivation
from reca_search.settings import Number, resolve


def penalty(model: nn.Module, l2: float) -> Tensor:
    """l2 · Σθ² over the trained parameters of the model's activations, to add to the loss."""
    resolve({"l2": Number(0.0, low=0)}, {"l2": l2})
    squares = [p.square().sum() for p in _activation_parameters(model) if p.requires_grad]
    return l2 * sum(squares, torch.zeros(()))


def parameter_groups(model: nn.Module, weight_decay: float) -> list[dict[str, Any]]:
    """An optimizer's two groups: the weights with `weight_decay`, the activations' without."""
    resolve({"weight_decay": Number(0.0, low=0)}, {"weight_decay": weight_decay})
    own = _activation_parameters(model)
    return [
        {"params": [p for p in model.parameters() if p not in own], "weight_decay": weight_decay},
        {"params": list(own), "weight_decay": 0.0},
    ]


def _activation_parameters(model: nn.Module) -> dict[nn.Parameter, None]:
    """Each one once, in the model's order."""
    return dict.fromkeys(
        parameter
        for module in model.modules()
        if isinstance(module, ParametricActivation) or hasattr(module, "_activation_family")
        for parameter in module.parameters()
    )
