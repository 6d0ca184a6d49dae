"""A fused site is held to batch norm, the add and the activation as torch does them in float64."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from reca_search.activations.registry import FAMILIES, configure
from reca_search.models.sites import Sites


def random_site(config, shape):
    torch.manual_seed(0)
    site = Sites(config)(shape, early=True)
    for tensor in [*site.parameters(), site.norm.running_mean, site.norm.running_var]:
        torch.nn.init.uniform_(tensor, 0.2, 1.5)
    return site


def assert_as_in_float64(site, inputs, order=1, tolerance=1e-4):
    def results(site, dtype):
        given = [x.detach().to(dtype).requires_grad_() for x in inputs]
        wanted, y = [*given, *site.parameters()], site(*given)
        dy = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(dtype)
        gradients = torch.autograd.grad(y, wanted, dy, create_graph=order > 1)
        if order > 1:
            penalty = gradients[0].square().sum()
            gradients = torch.autograd.grad(penalty, wanted, materialize_grads=True)
        return [y, *gradients, *site.buffers()]

    expected = results(copy.deepcopy(site).double(), torch.float64)
    for found, wanted in zip(results(site, torch.float32), expected, strict=True):
        scale = float(wanted.detach().abs().max()) + 1
        torch.testing.assert_close(found.double(), wanted.double(), rtol=0, atol=tolerance * scale)


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=20, deadline=None, derandomize=True)
@given(data=st.data())
def test_a_site_equals_its_parts_in_outputs_gradients_and_statistics(family, data):
    shape = [data.draw(st.sampled_from(n)) for n in ([5, 8], [1, 3, 16, 45], [1, 4, 7], [1, 3, 8])]
    options = {}
    if "granularity" in FAMILIES[family].settings:
        options["granularity"] = data.draw(st.sampled_from(["layer", "channel", "neuron"]))
    site = random_site(configure(family, **options), tuple(shape[1:]))
    site.train(data.draw(st.booleans()))
    layout = data.draw(st.sampled_from([torch.channels_last, torch.contiguous_format]))
    inputs = [
        torch.randn(shape).to(memory_format=layout) for _ in range(data.draw(st.integers(1, 2)))
    ]
    assert_as_in_float64(site, inputs)


@pytest.mark.parametrize("training", [True, False])
def test_second_derivatives_pass_through_a_site(training):
    site = random_site(configure("reca"), (3, 4, 4)).train(training)
    assert_as_in_float64(site, torch.randn(2, 6, 3, 4, 4), order=2)


def test_a_large_mean_does_not_cancel_the_variance():
    site = random_site(configure("swish"), (3, 8, 8))
    assert_as_in_float64(site, [torch.randn(16, 3, 8, 8) + 1000], tolerance=1e-3)


@pytest.mark.parametrize("config", [configure("reca", granularity="neuron"), configure("rrelu")])
def test_several_threads_give_the_same_and_keep_torchs_count(config):
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        assert_as_in_float64(random_site(config, (13, 17, 17)), torch.randn(2, 31, 13, 17, 17))
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("family", ["reca", "relu", "prelu", "swish", "rrelu"])
def test_a_site_saves_no_large_tensor_but_its_input(family):
    site, x, saved = random_site(configure(family), (3, 4, 4)), torch.randn(8, 3, 4, 4), []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        site(x)
    assert [t.data_ptr() for t in saved if t.numel() > 3] == [x.data_ptr()]


@pytest.mark.parametrize("family", ["reca", "rrelu"])
@pytest.mark.parametrize("part", ["norm", "activation"])
def test_a_hook_on_a_fused_module_is_still_called(family, part):
    site, x, seen = random_site(configure(family), (3, 4, 4)), torch.randn(8, 3, 4, 4), []
    expected = site(x)
    getattr(site, part).register_forward_hook(lambda _, __, y: seen.append(y.shape[1]))
    torch.testing.assert_close(site(x), expected)
    assert seen == [12 if (family, part) == ("rrelu", "activation") else 3]
