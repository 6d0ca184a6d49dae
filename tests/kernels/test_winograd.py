import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from reca_search.kernels import winograd
from reca_search.models.layers import Conv

CHANNELS = st.sampled_from([1, 3, 8, 11, 16, 23, 48])


def assert_as_direct(count, inputs, outputs, height, width, order=1):
    torch.manual_seed(0)
    x, weight = torch.randn(count, inputs, height, width), torch.randn(outputs, inputs, 3, 3)
    dy = torch.randn(count, outputs, height, width)

    def results(convolve, dtype):
        given = [tensor.to(dtype).detach().requires_grad_() for tensor in (x, weight)]
        y = convolve(*given)
        gradients = torch.autograd.grad(y, given, dy.to(dtype), create_graph=order > 1)
        if order > 1:
            gradients = torch.autograd.grad(sum(g.square().sum() for g in gradients), given)
        return y, *gradients

    expected = results(lambda x, weight: torch.conv2d(x, weight, padding=1), torch.float64)
    for found, wanted in zip(results(winograd.convolve, torch.float32), expected, strict=True):
        scale = float(wanted.detach().abs().max()) + 1
        torch.testing.assert_close(found.double(), wanted, rtol=0, atol=3e-5 * scale)


@settings(max_examples=80, deadline=None, derandomize=True)
@given(st.integers(1, 9), CHANNELS, CHANNELS, st.integers(1, 14), st.integers(1, 14))
def test_it_equals_the_direct_convolution_in_outputs_and_gradients(n, c, k, height, width):
    assert_as_direct(n, c, k, height, width)


def test_second_derivatives_pass_through_it():
    assert_as_direct(2, 3, 4, 5, 6, order=2)


def test_several_threads_give_the_same():
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        assert_as_direct(13, 22, 11, 18, 15)
    finally:
        torch.set_num_threads(threads)


def test_a_nan_stays_in_its_own_image():
    x = torch.randn(3, 11, 4, 4)
    x[1] = torch.nan
    y = winograd.convolve(x, torch.randn(5, 11, 3, 3))
    assert y.isnan().flatten(1).any(1).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("count", "options", "used"),
    [(64, {}, True), (64, {"bias": True}, True), (2, {}, False), (64, {"stride": 2}, False)],
)
def test_a_layer_takes_it_only_where_it_pays(count, options, used):
    layer, x = Conv(16, 16, 3, **options), torch.randn(count, 16, 16, 16)
    if layer.bias is not None:
        torch.nn.init.normal_(layer.bias)
    y = layer(x)
    nodes = [y.grad_fn, y.grad_fn.next_functions[0][0]]
    assert any(node and node.name() == "_ConvolutionBackward" for node in nodes) == used
    torch.testing.assert_close(y, torch.nn.Conv2d.forward(layer, x), atol=1e-4, rtol=0)
