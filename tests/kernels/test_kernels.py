"""The CPU kernels are held to the plain definitions, which float64 tensors always take."""

import copy
import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from reca_search.activations import ParametricActivation, ReCA
from reca_search.activations.factory import make_activation
from reca_search.activations.registry import FAMILIES, configure

PARAMETRIC = [name for name, family in FAMILIES.items() if "granularity" in family.settings]


@pytest.mark.parametrize("family", PARAMETRIC)
@settings(max_examples=60, deadline=None, derandomize=True)
@given(data=st.data())
def test_a_kernel_equals_its_definition_in_any_layout(family, data):
    shape = data.draw(st.lists(st.sampled_from([1, 2, 3, 7, 16]), min_size=2, max_size=4))
    order = data.draw(st.permutations(range(len(shape))))
    granularity = data.draw(st.sampled_from(["layer", "channel", "neuron"]))
    config = configure(family, granularity=granularity)
    module = make_activation(config, tuple(shape[1:]), data.draw(st.sampled_from([1, -1])))
    torch.manual_seed(0)
    for parameter in module.parameters():
        torch.nn.init.uniform_(parameter, 0.1, 2)
    x = torch.empty_permuted([*shape[:-1], 2 * shape[-1]], order).normal_(0, 3)
    x = x[..., ::2] if data.draw(st.booleans()) else x[..., ::2].clone()
    dy = torch.randn(shape)

    def results(module, x):
        y = module(x.requires_grad_())
        assert ("Fused" in y.grad_fn.name()) == (x.dtype == torch.float32)
        return [y, *torch.autograd.grad(y, [x, *module.parameters()], dy.to(x.dtype))]

    expected = results(copy.deepcopy(module).double(), x.double())
    for found, wanted in zip(results(module, x), expected, strict=True):
        scale = float(wanted.detach().abs().max()) + 1
        torch.testing.assert_close(found.double(), wanted, rtol=0, atol=3e-5 * scale)


def test_a_subclass_with_its_own_definition_does_not_get_its_parents_kernel():
    class Halved(ReCA):
        @staticmethod
        def definition(x, alpha, beta, delta):
            return alpha * x

    assert Halved()(torch.tensor([-2.0])).item() == -1


def test_a_users_subclass_gets_granularity_and_bounds():
    class Scaled(ParametricActivation):
        bounds = {"gain": 1.0}  # noqa: RUF012

        @staticmethod
        def definition(x, gain):
            return gain * x

    module = Scaled(2, gain=1.5)
    module(torch.tensor([[[1.0], [-1.0]]])).sum().backward()
    torch.optim.SGD(module.parameters(), 1.0).step()
    assert module.gain.tolist() == [1.0, 2.5]


def test_the_kernels_need_no_compiler_and_no_writable_folder():
    code = "import torch; from reca_search.activations import ReCA; print(ReCA()(torch.ones(1)))"
    # This locator serves only notebook cells, so Numba finds nowhere to keep its cache.
    bare = {**os.environ, "PATH": "", "NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    done = subprocess.run([sys.executable, "-c", code], env=bare, capture_output=True, text=True)
    assert "0.9891" in done.stdout, done.stderr
    assert "Fused" in done.stdout
