"""A convolution by whichever of our algorithms is faster than torch's on a CPU."""

from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.grad import conv2d_input, conv2d_weight

from reca_search.kernels import depthwise, tapwise, winograd
from reca_search.kernels.launch import kernels_serve
from reca_search.kernels.window import Pair, Window


class Algorithm(Protocol):
    """What each of the modules `depthwise`, `tapwise` and `winograd` has."""

    def pays(self, count: int, weight: Tensor, window: Window) -> bool:
        """Whether it takes such a layer, and is faster than torch on `count` images."""

    def forward(self, x: Tensor, weight: Tensor, window: Window) -> Tensor:
        """The convolution, channels-last."""

    def backward(
        self, x: Tensor, weight: Tensor, window: Window, dy: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The gradients of x and of the weight."""


def fast_conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Pair,
    padding: Pair,
    groups: int,
    repeats: float = 1,
) -> Tensor | None:
    """`conv2d` without dilation, channels-last; or None where torch's own is as fast.

    The algorithm is the one for a batch `repeats` times as large.
    """
    if not kernels_serve(x, weight, bias) or torch.is_autocast_enabled("cpu"):
        return None
    if not x.dim() == weight.dim() == 4 or x.shape[1] != groups * weight.shape[1]:
        return None
    window = Window(tuple(x.shape[2:]), tuple(weight.shape[2:]), stride, padding)
    algorithms: list[Algorithm] = []
    if groups == 1:
        algorithms = [tapwise, winograd]
    elif groups == len(weight) == x.shape[1]:
        algorithms = [depthwise]
    for algorithm in algorithms:
        if min(window.output) > 0 and algorithm.pays(round(repeats * len(x)), weight, window):
            y = convolve(algorithm, x, weight, window)
            return y if bias is None else y.add_(bias[:, None, None])
    return None


def convolve(algorithm: Algorithm, x: Tensor, weight: Tensor, window: Window) -> Tensor:
    """The convolution by this algorithm, as a node of autograd."""
    y: Tensor = _Convolution.apply(algorithm, x, weight, window)
    return y


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, algorithm: Algorithm, x: Tensor, weight: Tensor, window: Window) -> Any:
        ctx.algorithm, ctx.window = algorithm, window
        ctx.save_for_backward(x, weight)
        return algorithm.forward(x, weight, window)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (dy,), window = ctx.saved_tensors, gradients, ctx.window
        _, for_x, for_weight, _ = ctx.needs_input_grad
        if for_x and for_weight and kernels_serve(dy) and not torch.is_grad_enabled():
            return None, *ctx.algorithm.backward(x, weight, window, dy), None
        options = (window.stride, window.padding, 1, x.shape[1] // weight.shape[1])
        dx = conv2d_input(x.shape, weight, dy, *options) if for_x else None
        return None, dx, conv2d_weight(x, weight.shape, dy, *options) if for_weight else None, None
