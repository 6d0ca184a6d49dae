"""Parametric ReLU (He et al., 2015), at any granularity."""

import torch
from torch import Tensor

from reca_search.activations.parametric import ParametricActivation, Shape
from reca_search.kernels import elementwise


class PReLU(ParametricActivation):
    """f(x) = x where x > 0, and slope · x elsewhere."""

    kind = elementwise.PRELU
    slope: Tensor

    def __init__(self, shape: Shape = (), slope: float = 0.25, *, channel_dim: int = 1) -> None:
        super().__init__(shape, channel_dim, slope=slope)

    @staticmethod
    def definition(x: Tensor, slope: Tensor) -> Tensor:
        return torch.where(x > 0, x, slope * x)
