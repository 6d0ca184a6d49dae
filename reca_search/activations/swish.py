"""Swish with a trainable β (Ramachandran et al., 2017)."""

import torch
from torch import Tensor

from reca_search.activations.parametric import ParametricActivation, Shape
from reca_search.kernels import elementwise


class ParametricSwish(ParametricActivation):
    """f(x) = x · σ(βx)."""

    kind = elementwise.SWISH
    beta: Tensor

    def __init__(self, shape: Shape = (), beta: float = 1.0, *, channel_dim: int = 1) -> None:
        super().__init__(shape, channel_dim, beta=beta)

    @staticmethod
    def definition(x: Tensor, beta: Tensor) -> Tensor:
        return x * torch.sigmoid(beta * x)
