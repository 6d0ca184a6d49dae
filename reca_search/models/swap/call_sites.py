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
_Runs = dict[tuple[bool, int], list[ActivationCall]]  # a method's calls, by training mode and run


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
    routes: dict[Method, dict[bool, list[CallSite]]]  # the other sites, by training mode
    inner: set[Method]  # methods whose calls are counted by a caller
    unseen: set[Method]  # methods that name a function which the example did not call


def find_sites(
    model: nn.Module, traces: Mapping[bool, Trace], shape_key: ShapeKey, whole: Collection[str]
) -> RoutingPlan:
    """The plan, from a trace in each training mode. The `whole` modules' code is not searched."""
    shared = _shared_methods(model, traces, shape_key)

    def scope_of(call: ActivationCall) -> MethodRun:
        return next(scope for scope in call.scopes if scope.method not in shared)

    every_call = [call for trace in traces.values() for call in trace.calls]
    site_of: dict[ActivationCall, CallSite] = {}
    orders: dict[Method, dict[bool, list[CallSite]]] = defaultdict(dict)
    for method, runs in _runs(traces, lambda call: [scope_of(call)]).items():
        # Modes that make the same calls share their sites, even if from different lines.
        alike = _are_alike(runs, shape_key)
        known: dict[Hashable, CallSite] = {}
        for (training, _), calls in runs.items():
            seen: Counter[Hashable] = Counter()
            for call in calls:
                place = (call.slot, shape_key(call), None if alike else scope_of(call).frames)
                seen[place] += 1
                site_of[call] = known.setdefault((place, seen[place]), CallSite(method))
                site_of[call].calls.append(call)
            orders[method][training] = [site_of[call] for call in calls]

    sites = list(dict.fromkeys(site_of[call] for call in every_call))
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


def _runs(
    traces: Mapping[bool, Trace], scopes_of: Callable[[ActivationCall], list[MethodRun]]
) -> dict[Method, _Runs]:
    runs: dict[Method, _Runs] = defaultdict(dict)
    for training, trace in traces.items():
        for call in trace.calls:
            for scope in scopes_of(call):
                runs[scope.method].setdefault((training, scope.run), []).append(call)
    return runs


def _are_alike(runs: _Runs, shape_key: ShapeKey) -> bool:
    return len({tuple((call.slot, shape_key(call)) for call in run) for run in runs.values()}) == 1


def _shared_methods(
    model: nn.Module, traces: Mapping[bool, Trace], shape_key: ShapeKey
) -> set[Method]:
    """Methods that run several times, with new sites each time.

    A block that is applied again with the same weights and widths, as in a Siamese or a recurrent
    network, is not one: its activations are tied like the rest of it.
    """
    shared = set()
    for training, trace in traces.items():
        for (name, method), runs in _runs({training: trace}, lambda call: call.scopes).items():
            weighted = method == "forward" and [*model.get_submodule(name).parameters()]
            if len(runs) > 1 and not (weighted and _are_alike(runs, shape_key)):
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
        for method in methods_of(cast(Any, type(module))).values()
        if count_rectifiers(cast(Any, type(module)), method) > len(seen[name, method])
    }


def _refuse_checkpointed(model: nn.Module, scope: MethodRun) -> None:
    if any(code.co_filename == torch.utils.checkpoint.__file__ for code, _ in scope.frames):
        raise InputError(
            f"{method_title(model, scope.method)} checkpoints a function that calls an "
            "activation, and the backward pass would run it with the old one. Checkpoint a module "
            "instead"
        )
