"""Activation functions, one file per family, and their registry."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reca_search.activations.blend import set_blend as set_blend
    from reca_search.activations.parametric import ParametricActivation as ParametricActivation
    from reca_search.activations.penalties import parameter_groups as parameter_groups
    from reca_search.activations.penalties import penalty as penalty
    from reca_search.activations.prelu import PReLU as PReLU
    from reca_search.activations.reca import ReCA as ReCA
    from reca_search.activations.reflected import ConcatenatedReLU as ConcatenatedReLU
    from reca_search.activations.reflected import ReflectedReLU as ReflectedReLU
    from reca_search.activations.squared import SquaredReLU as SquaredReLU
    from reca_search.activations.swish import ParametricSwish as ParametricSwish
    from reca_search.kernels.launch import without_kernels as without_kernels

# Imported on first use, so that reading the registry does not import torch.
_HOMES = {
    "ConcatenatedReLU": "activations.reflected",
    "PReLU": "activations.prelu",
    "ParametricActivation": "activations.parametric",
    "ParametricSwish": "activations.swish",
    "ReCA": "activations.reca",
    "ReflectedReLU": "activations.reflected",
    "SquaredReLU": "activations.squared",
    "parameter_groups": "activations.penalties",
    "penalty": "activations.penalties",
    "set_blend": "activations.blend",
    "without_kernels": "kernels.launch",
}
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"reca_search.{_HOMES[name]}"), name)
