import torch
from torch import nn


class Bent(nn.Module):
    def __init__(self, shape, bend=0.5):
        super().__init__()
        self.bend = nn.Parameter(torch.full(shape, bend))

    def forward(self, x):
        return x + self.bend * (torch.sqrt(x * x + 1) - 1)
