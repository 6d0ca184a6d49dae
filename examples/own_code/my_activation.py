"""An activation of your own: Snake, x + sin²(ax) / a (Ziyin, Hartwig and Ueda, 2020)."""

import torch
from torch import nn


class Snake(nn.Module):
    def __init__(self, shape, frequency=1.0):
        """`shape` suits the granularity. An argument with a default can be searched."""
        super().__init__()
        self.log_frequency = nn.Parameter(torch.full(shape, frequency).log())

    def forward(self, x):
        frequency = self.log_frequency.exp()
        return x + torch.sin(frequency * x) ** 2 / frequency
