"""Puts the new modules in their places, and the routes on the methods that call them."""

from collections import defaultdict
from collections.abc import Mapping

from torch import nn

from reca_search.models.swap import routing
from reca_search.models.swap.call_sites import CallSite, method_title
from reca_search.models.swap.copying import copy_model
from reca_search.models.swap.routing import FUNCTIONS, FunctionalActivations, Route
from reca_search.models.swap.selection import Selection


def install(selection: Selection, new: Mapping[CallSite, nn.Module]) -> None:
    """Give each site its `new` module. Modules that the example did not reach will raise."""
    model, plan = selection.model, selection.plan
    old = {name: model.get_submodule(name) for name in selection.kinds}
    functional = {site.owner for site in plan.sites if not site.slot} | plan.unseen
    if functional:
        excluded = map(model.get_submodule, selection.excluded)
        for module in [*old.values(), *new.values(), *excluded]:
            routing.hide_inner_calls(module)
    reused = {site.slot for site in plan.sites if site.slot and site not in plan.direct}
    for slot in {*selection.unreached, *reused}:
        model.set_submodule(slot, routing.ReusedActivation(slot).train(old[slot].training))

    index: dict[CallSite, int] = {}
    for site in plan.sites:
        owner = model.get_submodule(site.owner[0])
        if site in new:
            write_back = any(call.write_back for call in site.calls)
            module = routing.InPlace(new[site]) if write_back else new[site]
            module.train(old.get(site.slot, owner).training)
        elif site.slot:
            module = copy_model(old[site.slot])
        else:
            continue
        if site in plan.direct:
            model.set_submodule(site.slot, module)
            continue
        if not site.slot and not isinstance(getattr(owner, FUNCTIONS, None), FunctionalActivations):
            owner.add_module(FUNCTIONS, FunctionalActivations().train(owner.training))
        holder = model.get_submodule(site.slot) if site.slot else owner.get_submodule(FUNCTIONS)
        index[site] = len(holder._modules)
        holder.add_module(str(index[site]), module)

    routes: dict[str, dict[str, Route]] = defaultdict(dict)
    for method in [*plan.routes, *plan.inner]:
        modes = plan.routes.get(method)
        expected = {m: [(s.slot, index.get(s)) for s in modes[m]] for m in modes} if modes else None
        routes[method[0]][method[1]] = Route(
            method_title(model, method), expected, method in functional
        )
    for name, methods in routes.items():
        routing.add_routes(model.get_submodule(name), methods)
    _disable_transformer_fast_paths(model)


def _disable_transformer_fast_paths(model: nn.Module) -> None:
    for module in model.modules():
        # In evaluation, the encoder's fast path computes ReLU or GELU without calling anything.
        if isinstance(module, nn.TransformerEncoderLayer):
            module.activation_relu_or_gelu = 0
        if isinstance(module, nn.TransformerEncoder):
            module.use_nested_tensor = False
        if isinstance(module, nn.TransformerDecoderLayer):
            vars(module)["activation"] = module.activation  # or a copy would go back to F.relu
