"""Squared ReLU (So et al., 2021)."""

import torch
from torch import Tensor, nn


class SquaredReLU(nn.Module):
    """f(x) = max(0, x)²."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(x).square()
