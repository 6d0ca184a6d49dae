"""Convolutions and linear layers that can follow a reflected ReLU in its folded form."""

from functools import reduce
from typing import Any, cast

import torch
from torch import Tensor, nn

from reca_search.activations.reflected import fold
from reca_search.kernels.convolution import fast_conv2d
from reca_search.kernels.linear import linear
from reca_search.kernels.window import Pair


class Conv(nn.Conv2d):
    """A square convolution that keeps the size, but for its stride.

    A `folded` one has weights for reflected ReLU's four outputs, and is given the first two.
    """

    def __init__(
        self, inputs: int, outputs: int, size: int, folded: bool = False, **options: Any
    ) -> None:
        super().__init__(inputs, outputs, size, padding=size // 2, **{"bias": False, **options})
        self.folded = folded

    def reset_parameters(self) -> None:
        nn.init.kaiming_normal_(self.weight, nonlinearity="relu")
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        weight = fold(self.weight) if self.folded else self.weight
        if self.groups == self.out_channels > 1 and weight.shape[1] > 1 and self.bias is None:
            # After a widening activation. Torch is fast only with one input channel per group.
            filters = weight.flatten(0, 1)[:, None]
            each = self._convolve(x, filters, len(filters))
            parts = each.movedim(1, -1).unflatten(-1, weight.shape[:2]).unbind(-1)
            return reduce(torch.add, parts).movedim(-1, 1)
        return self._convolve(x, weight, self.groups)

    def _convolve(self, x: Tensor, weight: Tensor, groups: int) -> Tensor:
        bias, stride, padding = self.bias, self.stride, cast(Pair, self.padding)
        y = fast_conv2d(x, weight, bias, stride, padding, groups)
        return nn.functional.conv2d(x, weight, bias, stride, padding, 1, groups) if y is None else y


class Linear(nn.Linear):
    """A linear layer with the CPU's faster matrix product, `folded` in the same sense as `Conv`."""

    def __init__(self, inputs: int, outputs: int, folded: bool = False) -> None:
        super().__init__(inputs, outputs)
        self.folded = folded

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, fold(self.weight) if self.folded else self.weight, self.bias)


def pooled(x: Tensor) -> Tensor:
    """Each channel's mean over the image. Unlike `mean`, this keeps the gradient channels-last."""
    return nn.functional.avg_pool2d(x, x.shape[2:])


def scaled(channels: int, width: float) -> int:
    """A channel count in a network `width` times as wide."""
    return max(1, round(channels * width))


def halved(size: tuple[int, ...], stride: int = 2) -> tuple[int, ...]:
    """An image's height and width after a stride."""
    return tuple(-(-side // stride) for side in size)
