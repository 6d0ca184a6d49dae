"""Puts a new activation into a model that was not written to take one."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from torch import nn

from reca_search.activations.adapters import FunctionActivation
from reca_search.activations.blend import Blend
from reca_search.activations.factory import make_activation
from reca_search.activations.registry import ORIGINAL, ActivationConfig, configure, find_family
from reca_search.errors import InputError
from reca_search.models.swap.call_sites import CallSite
from reca_search.models.swap.copying import copy_model
from reca_search.models.swap.description import describe_change, describe_sites
from reca_search.models.swap.install import install
from reca_search.models.swap.kinds import RECTIFIERS
from reca_search.models.swap.options import SwapOptions
from reca_search.models.swap.selection import Selection, select_sites
from reca_search.models.swap.trace import ActivationCall, Example, Trace, run_example


def swap(
    model: nn.Module,
    activation: str | ActivationConfig | Callable[..., Any],
    example_input: Example,
    channel_dim: int | None = None,
    *,
    include: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    blend: bool | None = None,
    **settings: object,
) -> nn.Module:
    """A copy of `model` with a new activation module wherever it calls ReLU or one of its kin.

    `example_input` is a batch, a tuple of arguments or a dict of keyword arguments; the model is
    run on it to find the sites, their shapes and their channel axes. `channel_dim` sets one axis
    for all sites. `include` and `exclude` take module names or glob patterns. With `blend`, each
    starts as the function that it replaces, until `activations.set_blend` moves it. `settings` are
    the family's.
    """
    family: Any = activation
    if isinstance(activation, ActivationConfig):
        family, default = activation.family, find_family(activation.family).settings.get("l2")
        unstated = ("l2", getattr(default, "default", None))
        settings = dict(each for each in activation.settings.items() if each != unstated) | settings
    if blend is not None and "blend" in find_family(family).settings:  # an argument of a user's
        settings["blend"], blend = blend, None
    config = configure(family, **settings)
    if config.family == ORIGINAL:
        raise InputError("`original` is the model as it is, so there is nothing to swap")
    if (l2 := config.l2) and "l2" in map(str.lower, settings):
        raise InputError(
            f"swap cannot apply l2={l2}, which is a part of the loss. Pass l2=0 or leave it out, "
            f"add reca_search.activations.penalty(model, {l2}) to your loss, and give your "
            "optimizer reca_search.activations.parameter_groups(model, weight_decay)"
        )
    if config.learning_rate:
        raise InputError(
            f"swap cannot apply learning_rate={config.learning_rate}, which belongs to an "
            "optimizer. Leave it out, and give an Adam the second of "
            "reca_search.activations.parameter_groups(model, weight_decay)"
        )
    include, exclude = ((x,) if isinstance(x, str) else tuple(x) for x in (include, exclude))
    options = SwapOptions(include, exclude, channel_dim, bool(blend))
    return replace_activations(model, config, example_input, options)


def replace_activations(
    model: nn.Module, config: ActivationConfig, example: Example, options: SwapOptions
) -> nn.Module:
    """As `swap`, for a caller that applies the family's `l2` itself."""
    config = configure(config.family, **config.settings)
    selection = select_sites(model, example, options, config.granularity == "neuron")
    _replace(selection, config, example, options.blend)
    if selection.unreached:
        names = ", ".join(selection.unreached)
        warnings.warn(f"The example did not reach {names}; calling these raises an error", None, 3)
    return selection.model


def describe_swap(
    model: nn.Module, config: ActivationConfig, example: Example, options: SwapOptions
) -> list[str]:
    """A few lines on what `replace_activations` replaces and keeps, and how far outputs move."""
    config = configure(config.family, **config.settings)
    selection = select_sites(model, example, options, config.granularity == "neuron")
    lines = describe_sites(selection, _apply_placement(selection, config))
    before = run_example(copy_model(selection.model), example, training=False)
    _replace(selection, config, example, blend=False)
    after = run_example(selection.model, example, training=False)
    lines.append(f"With {config.family}, {describe_change(before, after)}")
    if options.blend:
        lines.append("Blended: each starts as the original, and ends as the new activation alone")
    return lines


def same_as_format_1(model: nn.Module, example: Example) -> bool:
    """Whether today's rules choose the sites and axes that those of format 1 chose."""

    def outline(format_1_rules: bool) -> list[object]:
        selection = select_sites(model, example, SwapOptions(format_1_rules=format_1_rules), False)
        return [
            (site.slot, site.owner, call.axis and call.axis % max(len(call.shape), 1))
            for site in selection.sites
            for call in site.calls
        ]

    try:
        return outline(False) == outline(True)
    except InputError:
        return False


def _replace(selection: Selection, config: ActivationConfig, example: Example, blend: bool) -> None:
    like = next((p for p in selection.model.parameters() if p.is_floating_point()), None)
    new = {}
    for site in _apply_placement(selection, config):
        call = site.calls[0]
        dtype = call.dtype if like is None else like.dtype
        module = _make_for_site(config, call)
        if blend:
            module = Blend(_original(selection.model, call), module)
        new[site] = module.to(call.device, dtype)
    install(selection, new)
    _verify(selection.model, new, selection.evaluation, example)


def _apply_placement(selection: Selection, config: ActivationConfig) -> list[CallSite]:
    sites, half = selection.sites, len(selection.sites) // 2
    if not sites and selection.kept:
        reasons = " or ".join(dict.fromkeys(why for _, why in selection.kept))
        raise InputError(f"no activation is left to replace: each one is {reasons}")
    if not sites:
        raise InputError(
            f"the model calls no activation to replace: none of {', '.join(RECTIFIERS)}. To "
            "replace another module, such as a Tanh, name it in `include`"
        )
    placements = {"all": sites, "early": sites[:half], "late": sites[half:]}
    placed = placements[config.placement]
    if not placed:
        raise InputError("the model has only one activation, so none is early")
    return placed


def _make_for_site(config: ActivationConfig, call: ActivationCall) -> nn.Module:
    if call.axis is None and config.granularity == "channel":
        raise InputError(
            f"{call.title} in {call.module or 'the model'} gets a tensor of shape {call.shape}, "
            "and no layer before it shows which axis holds the channels. Set channel_dim, take "
            "another granularity, or exclude it"
        )
    module = make_activation(config, call.shape[1:], 1 if call.axis is None else call.axis)
    if getattr(module, "expansion", 1) > 1:
        raise InputError(
            f"{config.family} gives several outputs for each channel, and the next layers of this "
            "model take only one. Leave it out, or use a model that is built for it: a named one, "
            "or a factory that takes `activation`"
        )
    return module


def _original(model: nn.Module, call: ActivationCall) -> nn.Module:
    """A module that computes what the call does."""
    if call.function is None:
        return copy_model(model.get_submodule(call.slot))
    if call.title.startswith(("prelu", "rrelu")):  # whose arguments change as the model trains
        raise InputError(
            f"the function {call.title} in {call.module or 'the model'} cannot be blended. Use "
            "its module, or exclude it"
        )
    return FunctionActivation(call.function, {})


def _verify(
    model: nn.Module, new: Mapping[CallSite, nn.Module], evaluation: Trace, example: Example
) -> None:
    """Run a copy, and see that every new module is called, in evaluation as often as it should."""
    names = {module: name for name, module in model.named_modules()}
    copy = copy_model(model)
    ran: list[nn.Module] = []
    watched = [copy.get_submodule(names[module]) for module in new.values()]
    for module in watched:
        module.register_forward_pre_hook(lambda module, args: ran.append(module))
    run_example(copy, example, training=False, failure="with its new activations")
    count = len(ran)
    run_example(copy, example, training=True, failure="with its new activations")
    replaced = {call for site in new for call in site.calls}
    if set(ran) != set(watched) or count != sum(call in replaced for call in evaluation.calls):
        raise InputError(
            "the model goes around some of its new activations, for instance through a stored "
            "function or a plain list of modules. Call each activation as an attribute of a module"
        )
