"""What `swap` takes for an activation: the rectifiers, but no gate."""

import dis
import inspect
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import Any, Literal

import torch
from torch import nn

from reca_search.activations.parametric import ParametricActivation

Kind = Literal["rectifier", "gate"]

RECTIFIERS: dict[str, type[nn.Module]] = {
    "relu": nn.ReLU,
    "relu6": nn.ReLU6,
    "leaky_relu": nn.LeakyReLU,
    "prelu": nn.PReLU,
    "rrelu": nn.RReLU,
    "elu": nn.ELU,
    "celu": nn.CELU,
    "selu": nn.SELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "mish": nn.Mish,
    "hardswish": nn.Hardswish,
}

_SPELLINGS = [
    getattr(home, name + in_place, None)
    for home in (nn.functional, torch, torch.Tensor, torch.ops.aten)
    for name in RECTIFIERS
    for in_place in ("", "_")
]
# F.relu, torch.relu_, Tensor.relu, torch.ops.aten.relu.default and so on.
RECTIFYING_FUNCTIONS = frozenset(
    getattr(function, "default", function) for function in _SPELLINGS if function
) | frozenset(filter(None, _SPELLINGS))


def kind_of(module: nn.Module) -> Kind | None:
    """Whether the module as a whole is a rectifier or a gate."""
    forward = type(module).forward
    if isinstance(module, ParametricActivation) or any(
        forward is rectifier.forward for rectifier in RECTIFIERS.values()
    ):
        return "rectifier"
    if str(forward.__module__).startswith("torch.") or module.state_dict():
        return None
    return _probed(module)


def _probed(module: nn.Module) -> Kind | None:
    """A hand-written Swish or hard sigmoid is known by its curve, whatever it is built from."""
    x = torch.linspace(-20, 20, 81, device="cpu")
    try:
        with torch.random.fork_rng(devices=[]):
            probe = deepcopy(module).train()
            y, mirrored = probe(x.clone()), probe(x.flip(0).view(3, 3, 3, 3))
            elementwise = torch.allclose(y.flip(0).view(3, 3, 3, 3), mirrored, atol=1e-5)
            wraps = any(kind_of(part) and part(x.clone()).equal(y) for part in probe.children())
    except Exception:  # it takes other arguments or shapes, so it is neither
        return None
    if wraps or not elementwise:
        return None
    low, zero, high = y[[0, 40, 80]].tolist()
    if abs(high - 20) < 0.01 and abs(zero) < 0.01 and -10 < low < 0.01:
        return "rectifier"
    return "gate" if abs(high - 1) < 0.01 and abs(low) < 0.01 else None


@lru_cache(maxsize=1024)
def mentions(kind: Any, method: str) -> int:
    """How often a method, and the code that it calls by name, name a rectifying function."""
    reached: set[CodeType] = set()
    waiting = [getattr(kind, method)]
    while waiting:
        function = inspect.unwrap(waiting.pop())
        if inspect.isfunction(function) and str(function.__module__).split(".")[0] != "torch":
            for code in {*_with_inner(function.__code__)} - reached:
                reached.add(code)
                waiting += _called(code, function.__globals__, kind.__mro__)
    return sum(map(_mentions, reached))


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _called(code: CodeType, scope: Mapping[str, Any], bases: tuple[type, ...]) -> list[Any]:
    """The functions in `block(x)`, `layers.block(x)`, `Base.step(self, x)` or `super().step(x)`."""
    named = [scope.get(name) for name in code.co_names]
    homes = [each for each in named if inspect.ismodule(each)] + [
        base for base in bases if "super" in code.co_names or base.__name__ in code.co_names
    ]
    named += [vars(home).get(name) for home in homes for name in code.co_names]
    return [each for each in named if inspect.isfunction(each)]


def _mentions(code: CodeType) -> int:
    """As in `F.relu`, but not `self.relu`."""
    return sum(
        this.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL")
        and this.argval.rstrip("_") in RECTIFIERS
        # Newer Pythons load two variables in one instruction.
        and "self" not in (before.argval if isinstance(before.argval, tuple) else [before.argval])
        for before, this in pairwise(dis.get_instructions(code))
    )


def lies_in(name: str, modules: Iterable[str]) -> bool:
    """Whether the named module is one of `modules`, or part of one."""
    return any(not outer or f"{name}.".startswith(f"{outer}.") for outer in modules)
