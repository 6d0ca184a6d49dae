"""A place in a network where an activation goes, with the batch norm and residual add before it."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from reca_search.activations.factory import make_activation
from reca_search.activations.parametric import ParametricActivation
from reca_search.activations.reflected import ConcatenatedReLU, ReflectedReLU
from reca_search.activations.registry import ORIGINAL, ActivationConfig
from reca_search.kernels import elementwise
from reca_search.kernels.fused import IDENTITY, Formula, Norm, fused
from reca_search.kernels.launch import kernels_serve
from reca_search.models.layers import Conv, Linear

_TWO_WAY = ConcatenatedReLU()
_FORMULAS: dict[type, Formula] = {
    nn.ReLU: Formula(elementwise.RELU, torch.relu),
    nn.SiLU: Formula(elementwise.SWISH, nn.functional.silu),
    ConcatenatedReLU: Formula(elementwise.TWO_WAY, _TWO_WAY.forward),
}


class Site(nn.Module):
    """activation(norm(x) + residual), in one pass over memory on a CPU.

    The activation has `expansion` outputs per channel, and the site passes on `emitted` of them:
    fewer only for a `folded` reflected ReLU. `conv` and `linear` make layers that can read them.
    """

    def __init__(self, channels: int, activation: nn.Module, norm: bool, fold: bool) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(channels) if norm else nn.Identity()
        self.activation = activation
        self.channels = channels
        self.expansion: int = getattr(activation, "expansion", 1)
        self.folded = fold and type(activation) is ReflectedReLU
        self.emitted = 2 if self.folded else self.expansion

    def conv(self, outputs: int, size: int, **options: Any) -> Conv:
        """A convolution of this site's output."""
        return Conv(self.expansion * self.channels, outputs, size, self.folded, **options)

    def linear(self, outputs: int) -> Linear:
        """A linear layer on this site's pooled output."""
        return Linear(self.expansion * self.channels, outputs, self.folded)

    def narrow(self, y: Tensor) -> Tensor:
        """The first output of each channel, for a shortcut or a concatenation."""
        return y if self.emitted == 1 else y[:, :: self.emitted]

    def share(self, factor: Tensor) -> Tensor:
        """A gate or a mask per channel, repeated for each of the channel's outputs."""
        return factor if self.emitted == 1 else factor.repeat_interleave(self.emitted, 1)

    @property
    def formula(self) -> Formula | None:
        """How the CPU kernels compute the activation, if they can."""
        if isinstance(self.activation, ParametricActivation):
            overridden = type(self.activation).forward is not ParametricActivation.forward
            return None if overridden else self.activation.formula()
        return _FORMULAS.get(ConcatenatedReLU if self.folded else type(self.activation))

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        norm, activation = self._fusable_norm(x, residual), self.activation
        if norm is None:
            z = self.norm(x) if residual is None else self.norm(x) + residual
        elif (formula := self.formula) and not _hooked(activation):
            own = activation.aligned(x) if isinstance(activation, ParametricActivation) else []
            return fused(formula, x, own, norm, residual)
        else:
            z = fused(IDENTITY, x, (), norm, residual)
        if not self.folded:
            return activation(z)
        if _hooked(activation):
            return activation(z).unflatten(1, (-1, 4))[:, :, :2].flatten(1, 2)
        return _TWO_WAY.forward(z)

    def _fusable_norm(self, x: Tensor, residual: Tensor | None) -> Norm | None:
        """The norm, with this batch counted, if the kernels can take its place."""
        layer: Any = self.norm
        if not (
            kernels_serve(x, residual)
            and type(layer) is nn.BatchNorm2d
            and layer.track_running_stats
            and (residual is None or residual.shape == x.shape)
            and not _hooked(layer)
        ):
            return None
        tensors = layer.running_mean, layer.running_var, layer.weight, layer.bias
        norm = Norm(*tensors, layer.training, layer.momentum, layer.eps)
        if not norm.takes(x):
            return None
        if layer.training and layer.num_batches_tracked is not None:
            layer.num_batches_tracked.add_(1)
        return norm


def _hooked(module: nn.Module) -> bool:
    """Whether someone waits for this module to be called, so that it cannot be fused away."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or nn.modules.module._has_any_global_hook()
    )


@dataclass(frozen=True)
class Sites:
    """What an architecture asks for each of its activations."""

    config: ActivationConfig
    fold: bool = True

    def __call__(
        self,
        shape: tuple[int, ...],
        early: bool,
        norm: bool = True,
        usual: type[nn.Module] = nn.ReLU,
    ) -> Site:
        """A new site for samples of `shape`, in an early stage of the network or a late one.

        `usual` is the activation that the architecture was published with.
        """
        activation = usual() if self.config.family == ORIGINAL else self.activation(shape, early)
        return Site(shape[0], activation, norm, self.fold)

    def activation(self, shape: tuple[int, ...], early: bool, channel_dim: int = 1) -> nn.Module:
        """The family's module where its placement puts it, and ReLU elsewhere."""
        placed = self.config.is_placed(early)
        return make_activation(
            self.config if placed else ActivationConfig("relu"), shape, channel_dim
        )
