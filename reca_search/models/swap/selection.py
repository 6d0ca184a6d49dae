"""Decides which of a model's activations are replaced, and on which axis, or refuses the model."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import fx, jit, nn

from reca_search.activations.blend import Blend
from reca_search.activations.reflected import ConcatenatedReLU, ReflectedReLU
from reca_search.errors import InputError
from reca_search.models.swap.call_sites import CallSite, RoutingPlan, find_sites, method_title
from reca_search.models.swap.copying import copy_model
from reca_search.models.swap.kinds import ActivationKind, kind_of, lies_in
from reca_search.models.swap.options import SwapOptions
from reca_search.models.swap.patterns import check_patterns, covers, singles_out
from reca_search.models.swap.routing import ROUTES
from reca_search.models.swap.trace import ActivationCall, Example, Trace, run_example, trace


@dataclass(frozen=True)
class Selection:
    """What the example showed of a model."""

    model: nn.Module  # a copy, still with its own activations
    kinds: dict[str, ActivationKind]  # the modules that are a rectifier or a gate as a whole
    plan: RoutingPlan
    evaluation: Trace
    sites: list[CallSite]  # those to replace
    kept: list[tuple[ActivationCall, str]]  # the other calls of rectifiers, each with the reason
    unreached: list[str]  # the modules to replace that the example did not reach
    excluded: list[str]  # the excluded modules that make functional calls


def select_sites(
    model: nn.Module, example: Example, options: SwapOptions, per_neuron: bool
) -> Selection:
    """Run a copy of the model in both modes, and choose its sites."""
    _refuse_opaque(model, options.format_1_rules)
    model = copy_model(model)
    for training in (False, True):  # lazy layers get their weights
        if any(map(nn.parameter.is_lazy, [*model.parameters(), *model.buffers()])):
            run_example(model, example, training)
    kinds = _separate_activations(model, options)
    excluded, chosen = _resolve_names(model, kinds, options)
    scratch = copy_model(model)  # running a model can change it
    traces = {training: trace(scratch, kinds, example, training) for training in (True, False)}

    def why_kept(call: ActivationCall) -> str | None:
        if call.module not in chosen:
            return "excluded" if call.module in excluded else "not included"
        if call.slot and singles_out(options.include, call.slot):
            return None
        if call.on_weights and not options.format_1_rules:
            return "applied to weights"
        return "in a squeeze-and-excite" if call.in_squeeze_excite else None

    def shape_key(call: ActivationCall) -> tuple[int, ...]:
        if per_neuron:
            return call.shape[1:]
        return () if call.axis is None else call.shape[call.axis :][:1]

    def excluded_callers(call: ActivationCall) -> set[str]:
        callers = {scope.method[0] for scope in call.scopes if scope.method[1] == "forward"}
        return callers & excluded if not call.slot and call.module in excluded else set()

    calls = [call for each in traces.values() for call in each.calls]
    for call in calls:
        if options.channel_dim is not None:
            call.axis = options.channel_dim
        elif options.format_1_rules:
            call.axis = call.format_1_axis
    if not options.format_1_rules:
        _refuse_inline_formulas(traces, [call for call in calls if not why_kept(call)], chosen)
    kept = [(call, why) for call in traces[True].calls if (why := why_kept(call))]

    # What the user leaves out runs as it is, whatever its control flow.
    left_out = {call for call in calls if call.slot and call.slot not in chosen}
    left_out |= {call for call in calls if excluded_callers(call)}
    for each in traces.values():
        each.calls = [call for call in each.calls if call not in left_out]
    plan = find_sites(model, traces, shape_key, [*kinds, *excluded])
    rectifiers = [name for name, kind in kinds.items() if kind == "rectifier" and name in chosen]
    unreached = [name for name in rectifiers if name not in {site.slot for site in plan.sites}]
    _refuse_data_dependent(model, plan, traces, unreached)
    sites = [site for site in plan.sites if not why_kept(site.calls[0])]
    callers = sorted({name for call in calls for name in excluded_callers(call)})
    return Selection(model, kinds, plan, traces[False], sites, kept, unreached, callers)


def _refuse_opaque(model: nn.Module, format_1_rules: bool) -> None:
    if not isinstance(model, nn.Module):
        raise InputError(f"expected a torch.nn.Module, not a {type(model).__name__}")
    for name, module in model.named_modules():
        why = None
        if isinstance(module, jit.ScriptModule | fx.GraphModule) or hasattr(module, "_orig_mod"):
            why = "is compiled or traced; swap the original model first"
        elif isinstance(module, nn.RNN | nn.RNNCell) and module.nonlinearity == "relu":
            why = "computes its ReLU inside one fused operation"
        elif hasattr(module, ROUTES) or isinstance(module, Blend):
            why = "was swapped before; swap the original model"
        elif isinstance(module, ReflectedReLU | ConcatenatedReLU):
            why = "widens its layer, which the next one is built for"
        if why:
            raise InputError(f"{name or 'the model'} ({type(module).__name__}) {why}")
    if kind_of(model, format_1_rules) in ("rectifier", "gate"):
        raise InputError("the model is itself an activation; put it in an nn.Sequential")


def _separate_activations(model: nn.Module, options: SwapOptions) -> dict[str, ActivationKind]:
    """Give each attribute that holds a rectifier its own copy. Returns rectifiers and gates."""
    kinds: dict[str, ActivationKind] = {}
    for prefix, parent in model.named_modules():
        if lies_in(prefix, kinds):
            continue
        # named_children would list a module that is held twice only once.
        for name, child in list(parent._modules.items()):
            if child is None or name in vars(parent):
                continue
            path, kind = f"{prefix}.{name}".lstrip("."), kind_of(child, options.format_1_rules)
            if kind and singles_out(options.include, path):
                kind = "rectifier"
            if kind in ("rectifier", "gate"):
                setattr(parent, name, copy_model(child))
                kinds[path] = kind
    return kinds


def _resolve_names(
    model: nn.Module, kinds: Mapping[str, ActivationKind], options: SwapOptions
) -> tuple[set[str], set[str]]:
    """The names of the excluded modules, and of those whose activations may be replaced."""
    modules = {
        name: module
        for name, module in model.named_modules(remove_duplicate=False)
        if name in kinds or not lies_in(name, kinds)
    }
    check_patterns("include", options.include, modules)
    check_patterns("exclude", options.exclude, modules)

    def covered(patterns: tuple[str, ...]) -> set[str]:
        """A module that is held in two places answers to both names."""
        found = {module for name, module in modules.items() if covers(patterns, name)}
        return {name for name, module in modules.items() if module in found}

    excluded = covered(options.exclude)
    return excluded, covered(options.include or ("*",)) - excluded


def _refuse_inline_formulas(
    traces: Mapping[bool, Trace], replaced: list[ActivationCall], chosen: set[str]
) -> None:
    part = "is only a part of the formula here, and the rest would stay around the new activation"
    whole = "an activation is written out here, and would stay beside the new ones"
    found = [(c.module, c.formula[1], f"{c.title} {part}") for c in replaced if c.formula]
    found += [(*place, whole) for each in traces.values() for place in each.hand_written]
    for module, line, why in found:
        if module in chosen:
            keep = f"exclude: [{module}]" if module else "an `include` that names only the rest"
            raise InputError(
                f"{line}: {why}. To replace it whole, give the formula a module that does nothing "
                f"else. To keep it, use {keep}"
            )


def _refuse_data_dependent(
    model: nn.Module, plan: RoutingPlan, traces: Mapping[bool, Trace], unreached: list[str]
) -> None:
    for method in sorted(traces[True].branching | traces[False].branching):
        owner = model.get_submodule(method[0])
        if type(owner).__module__.startswith("torch."):
            continue
        counted = max(map(len, plan.routes.get(method, {}).values()), default=0)
        missed = [name for name in unreached if lies_in(name, method[:1])]
        missed += [method_title(model, m) for m in sorted(plan.unseen) if lies_in(m[0], method[:1])]
        if missed or counted > 1:
            why = f"an activation in {missed[0]} never ran" if missed else "its calls may vary"
            raise InputError(
                f"{method_title(model, method)} has control flow that depends on a tensor's "
                f"values, and {why}. Give each call an activation module of its own, and an "
                "example that reaches them all"
            )
