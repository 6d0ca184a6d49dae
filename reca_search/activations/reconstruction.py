"""Theorem 1 of the reflected ReLU paper: a layer's input, recovered from its activations."""

import warnings
from collections.abc import Callable, Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn

from reca_search.errors import InputError

Convolution = nn.Conv1d | nn.Conv2d | nn.Conv3d

# A convolution on at most this many input values is solved as a dense matrix, which is quicker and
# is not slowed by a poor condition number.
DENSE_VALUES = 1024


@torch.no_grad()
def reconstruct(
    layer: nn.Linear | Convolution,
    activations: Tensor,
    input_shape: Sequence[int] | None = None,
    *,
    iterations: int = 5000,
) -> Tensor:
    """The x for which `activations` is reflected or concatenated ReLU of `layer(x)`.

    If the layer loses part of x, this is the rest: x's projection on the span of the filters.
    A linear layer's activations are on the last axis. A convolution takes a batch, and
    `input_shape` is a sample's shape, which the output alone leaves open when there is a stride.
    `iterations` bounds the solver of a large convolution.
    """
    if isinstance(layer, nn.Linear):
        y = _linear_part(activations, layer, axis=-1)
        return (y @ _inverse(layer.weight, layer.weight.dtype).T).to(activations.dtype)
    if not isinstance(layer, Convolution):
        raise InputError(f"expected a linear layer or a convolution, not {type(layer).__name__}")
    if activations.dim() != layer.weight.dim():
        raise InputError(
            f"expected a batch of {layer.weight.dim()} axes: {tuple(activations.shape)}"
        )

    y = _linear_part(activations, layer, axis=1)
    shape = _input_shape(layer, y, input_shape)
    convolve = deepcopy(layer).double().requires_grad_(False)
    convolve.bias = None
    zero = y.new_zeros(len(y), *shape)
    try:
        fits = convolve.forward(zero).shape == y.shape
    except RuntimeError:
        fits = False
    if not fits:
        raise InputError(f"an input of shape {shape} does not give outputs of {tuple(y.shape[1:])}")
    if zero.shape[1:].numel() <= DENSE_VALUES:
        basis = torch.eye(zero.shape[1:].numel()).to(y).view(-1, *shape)
        matrix = convolve.forward(basis).flatten(1).T
        x = (y.flatten(1) @ _inverse(matrix, layer.weight.dtype).T).view_as(zero)
    else:
        x = _least_squares(convolve.forward, y, zero, activations.dtype, iterations)
    return x.to(activations.dtype)


def _linear_part(activations: Tensor, layer: nn.Linear | Convolution, axis: int) -> Tensor:
    """Wᵀx in float64, as max(0, y) − max(0, −y) less the bias."""
    channels = len(layer.weight)
    if activations.shape[axis] not in (2 * channels, 4 * channels):
        raise InputError(
            f"the activations have {activations.shape[axis]} channels on axis {axis}; this layer's "
            f"would have {4 * channels} after reflected ReLU, or half after concatenated ReLU"
        )
    parts = activations.double().movedim(axis, -1).unflatten(-1, (channels, -1))
    y = parts[..., 0] - parts[..., 1] - (0 if layer.bias is None else layer.bias.double())
    return y.movedim(-1, axis)


def _inverse(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """The pseudo-inverse. What is below the rounding of weights in `dtype` counts as no rank."""
    rounding = max(torch.finfo(dtype).eps, max(matrix.shape) * torch.finfo(torch.float64).eps)
    return torch.linalg.pinv(matrix.double(), rtol=rounding)


def _input_shape(layer: Convolution, y: Tensor, given: Sequence[int] | None) -> tuple[int, ...]:
    if given is not None:
        return tuple(given)
    if any(stride > 1 for stride in layer.stride):
        raise InputError("inputs of several sizes give this output; pass input_shape")
    padding = layer._reversed_padding_repeated_twice[::-1]  # also for "same" and "valid"
    sizes = (
        size + layer.dilation[i] * (layer.kernel_size[i] - 1) - sum(padding[2 * i : 2 * i + 2])
        for i, size in enumerate(y.shape[2:])
    )
    return (layer.in_channels, *sizes)


def _least_squares(
    apply: Callable[[Tensor], Tensor], y: Tensor, zero: Tensor, dtype: torch.dtype, iterations: int
) -> Tensor:
    """pinv(A)·y for each sample, by conjugate gradients on the normal equations (CGLS).

    It needs only A and its transpose. Every step lies in the range of Aᵀ, so from zero it ends at
    the solution of least norm.
    """

    def squared(v: Tensor) -> Tensor:
        return v.square().sum(tuple(range(1, v.dim())), keepdim=True)

    transpose = torch.func.vjp(apply, zero)[1]
    x, residual = zero, y
    (direction,) = transpose(residual)
    slope = squared(direction)
    # Far below the rounding of the activations, since the error in x is this times cond(A)².
    goal = slope * max(torch.finfo(dtype).eps ** 1.5, 1e-14) ** 2
    for _ in range(iterations):
        moving = slope > goal
        if not moving.any():
            return x
        image = apply(direction)
        step = torch.where(moving, slope / squared(image), 0)
        x, residual = x + step * direction, residual - step * image
        (gradient,) = transpose(residual)
        slope, before = squared(gradient), slope
        direction = gradient + torch.where(moving, slope / before, 0) * direction
    warnings.warn(
        f"The layer is poorly conditioned: after {iterations} iterations, the directions that it "
        "passes most weakly are still missing. Raise `iterations` to recover more",
        stacklevel=4,
    )
    return x
