"""Sends the calls of a reused module, or of a function, to a module of their own for each site.

The model's code runs as written. A method with such calls gets a `Route`, which counts them,
and the nth call goes to the module that was made for the nth call of the example.
"""

import inspect
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from reca_search.errors import InputError
from reca_search.models.swap.kinds import RECTIFYING_FUNCTIONS

# The reused module's name, or "" for a function; and which of its new modules, or None to keep it.
ExpectedCall = tuple[str, int | None]

ROUTES = "_swap_routes"
FUNCTIONS = "swapped"  # the child that holds the new modules for a module's functional calls

_ADVICE = "Give each call an activation module of its own, or swap with an example that takes it"


@dataclass(frozen=True)
class Route:
    """The calls to expect from a method, in training and in evaluation.

    With no `expected` calls, the method's calls are counted by the method that calls it.
    """

    title: str
    expected: Mapping[bool, Sequence[ExpectedCall]] | None
    functions: bool  # whether it has functional calls, which are only seen by watching every call

    def run(self, method: Callable[..., Any], owner: nn.Module, args: Any, kwargs: Any) -> Any:
        counters = _thread.counters
        if self.expected is None:
            if not counters:
                raise InputError(
                    f"{self.title} has new activations for each place that calls it, so it cannot "
                    "be called alone"
                )
            return method(owner, *args, **kwargs)
        watched = any(counter.watched for counter in counters if counter is not None)
        counter = _CallCounter(
            self.title, owner, self.expected[owner.training], watched or self.functions
        )
        counters.append(counter)
        try:
            if watched or not self.functions:
                result = method(owner, *args, **kwargs)
            elif torch.compiler.is_compiling():
                result = _watch(method, owner, args, kwargs)
            else:
                # After a graph break, a part compiled on its own would be watched twice.
                result = _watch_uncompiled(method, owner, args, kwargs)
        finally:
            counters.pop()
        # Had it skipped one call, the later ones would have gone to the wrong modules.
        if 0 < counter.done < len(counter.expected):
            raise counter.mismatch_error()
        return result


def _watch(method: Callable[..., Any], owner: nn.Module, args: Any, kwargs: Any) -> Any:
    with _RoutingFunctions():
        return method(owner, *args, **kwargs)


_watch_uncompiled = torch.compiler.disable(_watch)


def add_routes(module: nn.Module, routes: Mapping[str, Route]) -> None:
    """Route these methods. As in torch's parametrizations, the module moves to a subclass."""
    setattr(module, ROUTES, dict(routes))
    base: Any = type(module)
    module.__class__ = _routed_class(base, tuple(sorted(routes)))


@lru_cache
def _routed_class(base: Any, methods: tuple[str, ...]) -> Any:
    def routed(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
            return getattr(self, ROUTES)[name].run(method, self, args, kwargs)

        # Not functools.wraps: TorchScript would follow it, and compile the old activations.
        call.__signature__ = inspect.signature(method)  # type: ignore[attr-defined]
        return call

    def reduce(self: nn.Module, protocol: int) -> Any:
        return _blank, (base, methods), self.__getstate__()

    members = {name: routed(name, getattr(base, name)) for name in methods}
    return type(base.__name__, (base,), {**members, "__reduce_ex__": reduce})


def _blank(base: Any, methods: tuple[str, ...]) -> Any:
    """For pickle, which cannot find a class that was made at run time."""
    return object.__new__(_routed_class(base, methods))


@dataclass
class _CallCounter:
    """One run of a routed method."""

    title: str
    owner: nn.Module
    expected: Sequence[ExpectedCall]
    watched: bool
    done: int = 0

    def take(self, slot: str) -> int | None:
        if self.done == len(self.expected) or self.expected[self.done][0] != slot:
            raise self.mismatch_error()
        self.done += 1
        return self.expected[self.done - 1][1]

    def mismatch_error(self) -> InputError:
        return InputError(
            f"{self.title} made other activation calls than on swap's example. {_ADVICE}"
        )


class _Thread(threading.local):
    def __init__(self) -> None:
        self.counters: list[_CallCounter | None] = []  # None while an activation module runs


_thread = _Thread()


class _RoutingFunctions(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, counter = kwargs or {}, _thread.counters[-1]
        if counter is not None and func in RECTIFYING_FUNCTIONS:
            index = counter.take("")
            if index is not None:
                module = getattr(counter.owner, FUNCTIONS)[index]
                return module(args[0] if args else kwargs["input"])
        return func(*args, **kwargs)


class ReusedActivation(nn.ModuleList):
    """In the place of a module that was called from several sites: one module for each."""

    def __init__(self, slot: str) -> None:
        super().__init__()
        self.slot = slot

    def forward(self, input: Tensor) -> Tensor:
        counter = _thread.counters[-1] if _thread.counters else None
        if counter is None or not len(self):
            raise InputError(f"{self.slot} was called where swap's example did not go. {_ADVICE}")
        return self[counter.take(self.slot)](input)  # type: ignore[index]


class FunctionalActivations(nn.ModuleList):
    """The new modules for a module's functional calls."""

    def forward(self, x: Tensor) -> Tensor:
        return x  # a Sequential calls every child, and so calls this one


class InPlace(nn.Module):
    """Writes an activation's result over its input, for a model that relies on that."""

    def __init__(self, activation: nn.Module) -> None:
        super().__init__()
        self.activation = activation

    def forward(self, input: Tensor) -> Tensor:
        return input.copy_(self.activation(input.clone()))


def hide_inner_calls(module: nn.Module) -> None:
    """Keep the functions that an activation module is built from out of the count."""
    module.register_forward_pre_hook(_enter)
    module.register_forward_hook(_leave, always_call=True)


def _enter(module: nn.Module, args: Any) -> None:
    _thread.counters.append(None)


def _leave(module: nn.Module, args: Any, result: Any) -> None:
    _thread.counters.pop()
