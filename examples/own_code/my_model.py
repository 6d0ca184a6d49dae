"""A model of your own: an ordinary torch module. Each ReLU call gets the searched activation."""

import torch.nn.functional as F
from torch import nn


class TinyNet(nn.Module):
    def __init__(self, classes, input_shape, channels):
        super().__init__()
        self.first = nn.Conv2d(input_shape[0], channels, 3, padding=1, bias=False)
        self.first_norm = nn.BatchNorm2d(channels)
        self.second = nn.Conv2d(channels, 2 * channels, 3, stride=2, padding=1, bias=False)
        self.second_norm = nn.BatchNorm2d(2 * channels)
        self.head = nn.Linear(2 * channels * 4, classes)

    def forward(self, images):
        x = F.relu(self.first_norm(self.first(images)))
        x = F.relu(self.second_norm(self.second(x)))
        return self.head(F.adaptive_avg_pool2d(x, 2).flatten(1))


def build(classes, input_shape, channels=16):
    """`classes` and `input_shape` come from the data. Those with a default can be searched."""
    return TinyNet(classes, input_shape, channels)
