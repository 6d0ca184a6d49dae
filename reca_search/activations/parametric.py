"""What activations with parameters share: granularity, bounds and the choice of kernel."""

import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from reca_search.activations import bounds
from reca_search.errors import InputError
from reca_search.kernels.fused import Formula, fused
from reca_search.kernels.launch import kernels_serve

Shape = int | Sequence[int]
_recomputing = ContextVar("recomputing", default=False)


@contextmanager
def recomputing() -> Iterator[None]:
    """Within the block, a built-in formula keeps only its input for the backward pass.

    The CPU kernels do so anyway. Eager torch is faster without, but keeps every intermediate value.
    """
    token = _recomputing.set(True)
    try:
        yield
    finally:
        _recomputing.reset(token)


class ParametricActivation(nn.Module):
    """An elementwise function whose parameters are shared by a layer, by a channel or not at all.

    `shape` is () for one set per layer, a number of channels for one set along `channel_dim`, or a
    tuple that is matched with the input's last axes. A subclass gives `definition`.
    """

    bounds: ClassVar[Mapping[str, float]] = {}  # the least value of each bounded parameter
    kind: ClassVar[int | None] = None  # the CPU kernel that computes `definition`

    def __init__(self, shape: Shape = (), channel_dim: int = 1, **initial: float) -> None:
        super().__init__()
        self.channel_dim = None if isinstance(shape, Sequence) else channel_dim
        self.shape = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
        if any(size < 1 for size in self.shape):
            raise InputError(f"shape: {shape} is not allowed; expected sizes of at least 1")
        self.initial = initial
        for name in initial:
            self.register_parameter(name, nn.Parameter(torch.empty(self.shape)))
        self.reset_parameters()
        bounds.enforce(self)

    def __init_subclass__(cls) -> None:
        if "definition" in vars(cls) and "kind" not in vars(cls):
            cls.kind = None  # the parent's kernel computes another function

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        bounds.enforce(self)

    def reset_parameters(self) -> None:
        """Give every parameter its initial value."""
        for name, value in self.initial.items():
            nn.init.constant_(getattr(self, name), value)

    @staticmethod
    def definition(x: Tensor, *parameters: Any, **named: Any) -> Tensor:
        """The function in plain torch operations, with the parameters in the order of `initial`."""
        raise NotImplementedError

    def _plain(self, x: Tensor, *parameters: Tensor) -> Tensor:
        # Half precision is too coarse for the formulas, and for the sums in their gradients.
        exact = torch.promote_types(x.dtype, torch.float32)
        values = [
            bounds.at_least(value, self.bounds[name]) if name in self.bounds else value
            for name, value in zip(self.initial, parameters, strict=True)
        ]
        y = self.definition(x.to(exact), *[value.to(exact) for value in values])
        return y.to(x.dtype) if x.is_floating_point() else y

    def formula(self) -> Formula | None:
        """How the CPU kernels compute this function, if they can."""
        floors = tuple(self.bounds.get(name, -math.inf) for name in self.initial)
        return None if self.kind is None else Formula(self.kind, self._plain, floors)

    def aligned(self, x: Tensor) -> list[Tensor]:
        """The parameters, shaped to broadcast against `x`."""
        shape = self.shape
        if self.channel_dim is not None and x.dim() > 1:
            dim = self.channel_dim
            shape += (1,) * (x.dim() - 1 - dim if dim >= 0 else -1 - dim)
        if len(shape) > x.dim() or any(
            size not in (1, x.shape[axis - len(shape)]) for axis, size in enumerate(shape)
        ):
            raise InputError(
                f"{type(self).__name__}({self.extra_repr()}) does not fit "
                f"an input of shape {tuple(x.shape)}"
            )
        return [getattr(self, name).view(shape) for name in self.initial]

    def forward(self, x: Tensor) -> Tensor:
        parameters = self.aligned(x)
        if kernels_serve(x, *parameters) and (formula := self.formula()):
            return fused(formula, x, parameters)
        if not torch.compiler.is_compiling() and _recomputing.get() and self.kind is not None:
            return checkpoint(
                self._plain, x, *parameters, use_reentrant=False, preserve_rng_state=False
            )
        return self._plain(x, *parameters)

    def extra_repr(self) -> str:
        if self.channel_dim is None:
            return str(self.shape) if self.shape else ""
        return f"{self.shape[0]}, channel_dim={self.channel_dim}"
