"""Leads a pretrained network from its own activation to a new one, so that it is not wrecked.

The share follows a schedule and is not learned. At a fine-tuning rate a learned one stays near
zero, and the new activation would be credited with the score of the original.
"""

import torch
from torch import Tensor, nn

from reca_search.errors import InputError
from reca_search.settings import Number, resolve


class Blend(nn.Module):
    """(1 − share) · original(x) + share · activation(x). `share` starts at 0; see `set_blend`."""

    share: Tensor

    def __init__(self, original: nn.Module, activation: nn.Module) -> None:
        super().__init__()
        self.original, self.activation = original, activation
        self.register_buffer("share", torch.zeros(()))
        self.is_scheduled = False

    def forward(self, input: Tensor) -> Tensor:
        if not self.is_scheduled and self.training and torch.is_grad_enabled() and self.share < 1:
            raise InputError(
                "a blend trains as the original activation until its share is raised. Before each "
                "step, call reca_search.activations.set_blend(model, share), going from 0 to 1"
            )
        # A GPU would have to wait for the value, and a compiled graph cannot branch on it.
        if input.is_cpu and not torch.compiler.is_compiling() and self.share == 1:
            return self.activation(input)
        original = self.original(input.clone())  # which may work in place
        return (1 - self.share) * original + self.share * self.activation(input)


def set_blend(model: nn.Module, share: float) -> None:
    """Give the new activations of a model that was swapped with `blend` this share, from 0 to 1."""
    resolve({"share": Number(0.0, low=0, high=1)}, {"share": share})
    for module in model.modules():
        if isinstance(module, Blend):
            module.share.fill_(share)
            module.is_scheduled = True
