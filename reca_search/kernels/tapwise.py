"""A convolution as one matrix product for each tap, for wide layers on images of a few pixels.

There torch spends most of its time on rearranging the weights and on multiplying the padding.
"""

import math
from typing import Any

import torch
from torch import Tensor

from reca_search.kernels.layout import empty_image
from reca_search.kernels.linear import linear
from reca_search.kernels.window import Window


def pays(count: int, weight: Tensor, window: Window) -> bool:
    """Whether this is faster than torch's own convolution on `count` images."""
    pixels = count * math.prod(window.output)
    return min(weight.shape[:2]) >= 96 and pixels <= min(512, 2 * len(weight))


def forward(x: Tensor, weight: Tensor, window: Window) -> Tensor:
    """The convolution, channels-last."""
    y = empty_image(len(x), len(weight), window.output).zero_()
    pixels, outputs, filters = _channels_last(x, y, weight)
    for tap, read, written in window.taps():
        outputs[:, *written] += linear(pixels[:, *read].contiguous(), filters[:, *tap])
    return y


def backward(x: Tensor, weight: Tensor, window: Window, dy: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of x and of the weight."""
    dx, d_weight = (torch.zeros_like(t, memory_format=torch.channels_last) for t in (x, weight))
    pixels, d_pixels, filters, d_filters, d_outputs = _channels_last(x, dx, weight, d_weight, dy)
    for tap, read, written in window.taps():
        d_written = d_outputs[:, *written].contiguous()
        d_pixels[:, *read] += linear(d_written, filters[:, *tap].T)
        d_filters[:, *tap] = linear(d_written.flatten(0, 2).T, pixels[:, *read].flatten(0, 2).T)
    return dx, d_weight


def _channels_last(*tensors: Tensor) -> list[Any]:
    return [tensor.permute(0, 2, 3, 1).contiguous() for tensor in tensors]
