"""The activations that widen a layer: reflected ReLU and its first half, concatenated ReLU.

Each input channel's outputs lie side by side, so `a[:, ::expansion]` is ReLU.
"""

import torch
from torch import Tensor, nn


class ConcatenatedReLU(nn.Module):
    """x → (max(0, x), max(0, −x)) for each channel (Shang et al., 2016)."""

    expansion = 2

    def __init__(self, channel_dim: int = 1) -> None:
        super().__init__()
        self.channel_dim = channel_dim

    def forward(self, x: Tensor) -> Tensor:
        return _interleave([torch.relu(x), torch.relu(-x)], self.channel_dim)


class ReflectedReLU(nn.Module):
    """x → (max(0, x), max(0, −x), min(0, x), min(0, −x)) for each channel.

    This is not `torch.nn.RReLU`, which is a randomised leaky ReLU.
    """

    expansion = 4

    def __init__(self, channel_dim: int = 1) -> None:
        super().__init__()
        self.channel_dim = channel_dim

    def forward(self, x: Tensor) -> Tensor:
        positive, negative = torch.relu(x), torch.relu(-x)
        return _interleave([positive, negative, -negative, -positive], self.channel_dim)


def fold(weight: Tensor) -> Tensor:
    """The weight that gives on reflected ReLU's first two outputs what `weight` gives on all.

    The last two outputs are the first two negated, so the blocks become W₁ − W₄ and W₂ − W₃.
    """
    w1, w2, w3, w4 = weight.movedim(1, -1).unflatten(-1, (-1, 4)).unbind(-1)
    return torch.stack([w1 - w4, w2 - w3], -1).flatten(-2).movedim(-1, 1)


def _interleave(outputs: list[Tensor], channel_dim: int) -> Tensor:
    dim = channel_dim if outputs[0].dim() > 1 else 0
    # Stacking on the last axis keeps a channels-last tensor so.
    stacked = torch.stack([output.movedim(dim, -1) for output in outputs], -1)
    wide = stacked.flatten(-2).movedim(-1, dim)
    return wide.contiguous() if outputs[0].is_contiguous() else wide
