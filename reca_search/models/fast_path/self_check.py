"""Holds the fast path to the untouched model, in outputs, running statistics and gradients."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn

from reca_search.models.fast_path.interception import FastFunctions
from reca_search.models.fast_path.state import preserved_model
from reca_search.models.outputs import main_output

EXAMPLES = 4
# Shares of a tensor's norm. A gradient jumps where rounding takes a value across a ReLU's kink.
_TOLERANCES = {"output": 1e-3, "buffer": 1e-3, "gradient": 5e-2}
# Several times the relative error of Winograd's convolution, our least exact kernel.
_ROUNDING = 2e-5

Results = dict[tuple[str, str], Tensor]  # by kind and name


class Disagreement(Exception):
    """The fast path computes something else than the untouched model."""


def check(model: nn.Module, batch: Tensor) -> bool:
    """Whether any kernel serves such a batch in the model's present mode. Raises if one is wrong.

    Only a few examples are run, but with the kernels that the whole batch will get.
    """
    inputs = batch[:EXAMPLES].detach()
    fast = FastFunctions(len(batch) / len(inputs))
    found = _run(model, inputs, fast)
    if not fast.served:
        return False
    expected = _run(model, inputs, nullcontext())
    if any(_differences(found, expected, expected)):
        # A deep network magnifies rounding. How much, a run with disturbed weights shows.
        disturbed = _run(model, inputs, nullcontext(), noise=_ROUNDING)
        for kind, name in _differences(found, expected, disturbed):
            raise Disagreement(f"the {kind} of {name} differs from the untouched model's")
    return True


def _run(
    model: nn.Module, inputs: Tensor, functions: AbstractContextManager[object], noise: float = 0
) -> Results:
    random = torch.Generator().manual_seed(0)
    weights = {name: p for name, p in model.named_parameters() if p.is_floating_point()}
    with preserved_model(model):
        for weight in weights.values() if noise else ():
            weight.data.mul_(1 + noise * torch.randn(weight.shape, generator=random))
        with functions:
            output = main_output(type(model).forward(model, inputs.clone()))
        results = {("output", "the model"): output.detach().clone()}
        results |= {("buffer", name): buffer.clone() for name, buffer in model.named_buffers()}
        trained = {name: weight for name, weight in weights.items() if weight.requires_grad}
        if output.requires_grad:
            score = (output * torch.randn(output.shape, generator=random.manual_seed(1))).sum()
            # The graph may begin in a hook on the model, which the real step goes on to use.
            gradients = torch.autograd.grad(
                score, [*trained.values()], retain_graph=True, materialize_grads=True
            )
            results |= {("gradient", name): g for name, g in zip(trained, gradients, strict=True)}
    return results


def _differences(
    found: Results, expected: Results, disturbed: Results
) -> Iterator[tuple[str, str]]:
    sizes = {key: _norm(tensor) for key, tensor in expected.items()}
    # Some values are nothing but rounding, such as the gradient of a bias before a batch norm.
    largest = max((size for (kind, _), size in sizes.items() if kind == "gradient"), default=0)
    for key, tensor in expected.items():
        allowed = _TOLERANCES[key[0]] * sizes[key] + 1e-5 * (largest if key[0] == "gradient" else 1)
        if disturbed is not expected:
            allowed += 3 * _distance(disturbed[key], tensor)
        if _distance(found[key], tensor) > allowed:
            yield key


def _norm(tensor: Tensor) -> float:
    return float(_finite(tensor).norm())


def _distance(first: Tensor, second: Tensor) -> float:
    return float(_finite(first).dist(_finite(second)))


def _finite(tensor: Tensor) -> Tensor:
    """A mask may hold infinities, and a NaN would pass every comparison."""
    return tensor.to_dense().float().nan_to_num(0, 0, 0)
