"""What `swap` takes for an activation: the rectifiers, but no gate."""

import dis
import inspect
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import cycle, pairwise
from types import CodeType
from typing import Any, Literal, cast

import torch
from torch import Tensor, nn

from reca_search.activations.parametric import ParametricActivation
from reca_search.models.swap.copying import copy_model

# A gate rises from 0 to 1. Other curves are those of tanh, softplus or a sine.
ActivationKind = Literal["rectifier", "gate", "other"]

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


def kind_of(module: nn.Module, format_1_rules: bool = False) -> ActivationKind | None:
    """Which kind of activation the module is as a whole. A user's is known by its curve."""
    forward = type(module).forward
    if isinstance(module, nn.Hardtanh) and module.min_val < 0 and not format_1_rules:
        return "other"  # though ReLU6 inherits its forward
    if isinstance(module, ParametricActivation) or any(
        forward is rectifier.forward for rectifier in RECTIFIERS.values()
    ):
        return "rectifier"
    built_in = str(forward.__module__).startswith("torch.")
    stateless = not module.state_dict()
    if built_in and forward.__module__ != nn.modules.activation.__name__:
        return None
    if not stateless and (format_1_rules or _holds_a_layer(module)):
        return None
    y = _curve(module, format_1_rules)
    if y is None or y.diff(n=2).abs().max() < 1e-4:  # a straight line
        return None
    if built_in and (format_1_rules or not isinstance(module, nn.Threshold)):
        return "other"
    low, zero, high = y[[0, 40, 80]].tolist()
    if abs(high - 1) < 0.01 and abs(low) < 0.01:
        return "gate"
    if format_1_rules:
        like_relu = abs(high - 20) < 0.01 and abs(zero) < 0.01 and -10 < low < 0.01
        return "rectifier" if like_relu else "other"
    one_sided = abs(low - zero) < 0.9 * (high - zero)
    # Softplus and exp do not bend at zero. Nor does a layer's scale and bias followed by ReLU.
    bends_at_zero = min(abs(zero), abs(zero - low)) < 0.01
    built_on_one = count_rectifiers(cast(Any, type(module)), "forward") or any(
        kind_of(part) == "rectifier" for part in module.children()
    )
    return "rectifier" if (one_sided and bends_at_zero) or (stateless and built_on_one) else "other"


def _holds_a_layer(module: nn.Module) -> bool:
    """Weights or statistics, unlike an activation's few parameters for each channel."""
    own = [*module.parameters(recurse=False), *module.buffers(recurse=False)]
    return (
        any(nn.parameter.is_lazy(each) or each.squeeze().dim() > 1 for each in own)
        or any(each.numel() > 1 for each in module.buffers(recurse=False))
        or any(part.state_dict() and kind_of(part) != "rectifier" for part in module.children())
    )


def _curve(module: nn.Module, format_1_rules: bool) -> Tensor | None:
    """The module's values from -20 to 20, if it is elementwise and more than a wrapper."""
    x = torch.linspace(-20, 20, 81, device="cpu")
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            probe = copy_model(module).train()
            # One value for all channels, and a fixed one: training must not change the answer.
            for parameter, value in zip(probe.parameters(), cycle([0.75, 0.25])):
                parameter.data = x.new_full([1] * parameter.dim(), value)
            probe.cpu()
            random_state = torch.get_rng_state()
            y = probe(x.clone()).view(81)
            mirrored = probe(x.flip(0).view(3, 3, 3, 3))
            elementwise = torch.allclose(y.flip(0).view(3, 3, 3, 3), mirrored, atol=1e-5)
            if not format_1_rules:
                middle = probe(x[30:60].clone()).view(30)  # with another mean and maximum
                elementwise &= torch.allclose(y[30:60], middle, atol=1e-5)
                elementwise &= random_state.equal(torch.get_rng_state())  # no dropout
                elementwise &= not _takes_a_second_tensor(module)
            wraps = any(
                kind_of(part, format_1_rules) in ("rectifier", "gate") and part(x.clone()).equal(y)
                for part in probe.children()
            )
    except Exception:  # it takes other arguments or shapes, so it is no activation
        return None
    return y.float() if elementwise and not wraps else None


def _takes_a_second_tensor(module: nn.Module) -> bool:
    """As in `forward(self, x, shortcut=None)`."""
    return any(p.default is None for p in inspect.signature(module.forward).parameters.values())


@lru_cache(maxsize=1024)
def count_rectifiers(kind: Any, method: str) -> int:
    """How often a method, and the code that it calls by name, name a rectifying function."""
    reached: set[CodeType] = set()
    waiting = [getattr(kind, method)]
    while waiting:
        function = inspect.unwrap(waiting.pop())
        if inspect.isfunction(function) and str(function.__module__).split(".")[0] != "torch":
            for code in {*_with_inner(function.__code__)} - reached:
                reached.add(code)
                waiting += _called(code, function.__globals__, kind.__mro__)
    return sum(map(_count_in_code, reached))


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


def _count_in_code(code: CodeType) -> int:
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
