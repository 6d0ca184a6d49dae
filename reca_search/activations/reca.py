"""ReCA, the parametric ReLU composite activation (arXiv 2504.08994)."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor

from reca_search.activations.parametric import ParametricActivation, Shape
from reca_search.activations.registry import configure
from reca_search.kernels import elementwise


class ReCA(ParametricActivation):
    """f(x) = α · relu(x) · (((1 + tanh x) / 2)^β + σ(x)^δ), with α > 0 and β, δ ≥ 0.

    `ReCA()` has one α, β and δ, `ReCA(64)` one per channel and `ReCA((64, 8, 8))` one per neuron.
    With α = 0.5 and β = δ = 0 it is ReLU. `terms="tanh"` or `"sigmoid"` keeps only that term's
    curve: the other's exponent is fixed at 0. With `frozen`, nothing is trained.
    """

    bounds: ClassVar[Mapping[str, float]] = {"alpha": 1e-6, "beta": 0.0, "delta": 0.0}
    kind = elementwise.RECA
    alpha: Tensor
    beta: Tensor
    delta: Tensor

    def __init__(
        self,
        shape: Shape = (),
        alpha: float = 0.5,
        beta: float = 0.05,
        delta: float = 0.05,
        *,
        terms: str = "both",
        frozen: bool = False,
        channel_dim: int = 1,
    ) -> None:
        checked = configure(
            "reca", alpha=float(alpha), beta=float(beta), delta=float(delta), terms=terms
        )
        super().__init__(shape, channel_dim, alpha=alpha, beta=beta, delta=delta)
        if ablated := {"tanh": "delta", "sigmoid": "beta"}.get(str(checked.settings["terms"])):
            self.initial[ablated] = 0.0
            delattr(self, ablated)
            self.register_buffer(ablated, torch.zeros(self.shape))
        self.requires_grad_(not frozen)

    @staticmethod
    def definition(x: Tensor, alpha: Tensor, beta: Tensor, delta: Tensor) -> Tensor:
        # As printed, the bases reach 0 for negative x and the gradients are NaN. This equal form
        # uses (1 + tanh x) / 2 = σ(2x) and log σ(p) = −log1p(exp(−p)), only where x is positive.
        p = torch.relu(x)
        e = torch.exp(-p)
        terms = torch.exp(-beta * torch.log1p(e * e)) + torch.exp(-delta * torch.log1p(e))
        return alpha * terms * p
