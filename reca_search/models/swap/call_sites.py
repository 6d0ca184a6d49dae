"""Groups the recorded calls into sites, and finds the methods that must count their calls."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

import torch.utils.checkpoint
from torch import nn

from reca_search.errors import InputError
from reca_search.models.swap.kinds import count_rectifiers, lies_in
from reca_search.models.swap.trace import ActivationCall, Method, MethodRun, Trace, methods_of

ShapeKey = Callable[[ActivationCall], Hashable]  # equal for calls that one module can serve


@dataclass(eq=False)
class CallSite:
    """A place in the model's code that gets one new module, and the calls made from it."""

    owner: Method  # the method that counts its calls
    calls: list[ActivationCall] = field(default_factory=list)

    @property
    def slot(self) -> str:
        return self.calls[0].slot


@dataclass(frozen=True)
class RoutingPlan:
    """A model's sites, and the methods that need a route."""

    sites: list[CallSite]  # in the order in which they first run
    direct: set[CallSite]  # the only site of their module, which can simply be replaced
    routes: dict[
        Method, dict[bool, list[CallSite]]
    ]  # the other sites, by the owner's training mode
    inner: set[Method]  # methods whose calls are counted by a caller
    unseen: set[Method]  # methods that name a function which the example did not call


def find_sites(
    model: nn.Module, traces: Mapping[bool, Trace], shape_key: ShapeKey, whole: Collection[str]
) -> RoutingPlan:
    """The plan, from a trace in each training mode. The `whole` modules' code is not searched."""
    shared = _shared_methods(model, traces, shape_key)

    def scope_of(call: ActivationCall) -> MethodRun:
        return next(scope for scope in call.scopes if scope.method not in shared)

    runs: dict[Method, dict[bool, dict[int, list[ActivationCall]]]] = defaultdict(dict)
    for training, trace in traces.items():
        for call in trace.calls:
            scope = scope_of(call)
            runs[scope.method].setdefault(training, {}).setdefault(scope.run, []).append(call)

    site_of: dict[int, CallSite] = {}
    orders: dict[Method, dict[bool, list[CallSite]]] = defaultdict(dict)
    for method, modes in runs.items():
        # Modes that make the same calls share their sites, even if from different lines.
        alike = (
            len({_outline(calls, shape_key) for m in modes.values() for calls in m.values()}) == 1
        )
        known: dict[Hashable, CallSite] = {}
        for training, mode in modes.items():
            for calls in mode.values():
                seen: Counter[Hashable] = Counter()
                for call in calls:
                    place = (call.slot, shape_key(call), None if alike else scope_of(call).frames)
                    seen[place] += 1
                    site_of[id(call)] = site = known.setdefault(
                        (place, seen[place]), CallSite(method)
                    )
                    site.calls.append(call)
                orders[method][training] = [site_of[id(call)] for call in calls]

    every_call = [call for trace in traces.values() for call in trace.calls]
    sites = list(dict.fromkeys(site_of[id(call)] for call in every_call))
    uses = Counter(site.slot for site in sites)
    direct = {site for site in sites if site.slot and uses[site.slot] == 1}
    unseen = {m for m in _methods_with_unseen_calls(model, every_call) if not lies_in(m[0], whole)}
    routes, inner = {}, unseen & shared
    for site in (site for site in sites if site not in direct):
        modes_seen = orders[site.owner]
        routes[site.owner] = {
            # An auxiliary head runs in one mode only, unless the user calls it.
            mode: [s for s in modes_seen.get(mode) or modes_seen[not mode] if s not in direct]
            for mode in traces
        }
        for call in site.calls:
            inner |= {scope.method for scope in call.scopes[: call.scopes.index(scope_of(call))]}
            _refuse_checkpointed(model, scope_of(call))
    for method in unseen - shared:
        routes.setdefault(method, {mode: [] for mode in traces})
    return RoutingPlan(sites, direct, routes, inner, unseen)


def method_title(model: nn.Module, method: Method) -> str:
    """A method as its author knows it."""
    return f"{type(model.get_submodule(method[0])).__name__}.{method[1]}"


def _outline(calls: list[ActivationCall], shape_key: ShapeKey) -> Hashable:
    return tuple((call.slot, shape_key(call)) for call in calls)


def _shared_methods(
    model: nn.Module, traces: Mapping[bool, Trace], shape_key: ShapeKey
) -> set[Method]:
    """Methods that run several times, with new sites each time.

    A block that is applied again with the same weights and widths, as in a Siamese or a recurrent
    network, is not one: its activations are tied like the rest of it.
    """
    shared = set()
    for trace in traces.values():
        runs: dict[Method, dict[int, list[ActivationCall]]] = defaultdict(dict)
        for call in trace.calls:
            for scope in call.scopes:
                runs[scope.method].setdefault(scope.run, []).append(call)
        for (name, method), calls in runs.items():
            weighted = method == "forward" and any(
                True for _ in model.get_submodule(name).parameters()
            )
            tied = weighted and len({_outline(run, shape_key) for run in calls.values()}) == 1
            if len(calls) > 1 and not tied:
                shared.add((name, method))
    return shared


def _methods_with_unseen_calls(model: nn.Module, calls: list[ActivationCall]) -> set[Method]:
    seen = defaultdict(set)
    for call in calls:
        if not call.slot:
            seen[call.scopes[0].method].add(call.scopes[0].frames)
    return {
        (name, method)
        for name, module in model.named_modules()
        if not type(module).__module__.startswith("torch.")
        for method in methods_of(module).values()
        if count_rectifiers(cast(Any, type(module)), method) > len(seen[name, method])
    }


def _refuse_checkpointed(model: nn.Module, scope: MethodRun) -> None:
    if any(code.co_filename == torch.utils.checkpoint.__file__ for code, _ in scope.frames):
        raise InputError(
            f"{method_title(model, scope.method)} checkpoints a function that calls an "
            "activation, and the backward pass would run it with the old one. Checkpoint a module "
            "instead"
        )
