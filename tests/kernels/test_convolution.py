"""Each algorithm is held to torch's convolution in float64."""

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from reca_search.kernels import depthwise, tapwise, winograd
from reca_search.kernels.convolution import convolve
from reca_search.kernels.window import Window
from reca_search.models.layers import Conv

CHANNELS = st.sampled_from([1, 3, 8, 11, 16, 23, 48])


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def three_by_three(*image):
    return Window(image, (3, 3), (1, 1), (1, 1))


def assert_as_direct(algorithm, count, inputs, outputs, window, order=1, wanted=(0, 1)):
    torch.manual_seed(0)
    groups = inputs if algorithm is depthwise else 1
    x = torch.randn(count, inputs, *window.image)
    weight = torch.randn(outputs, inputs // groups, *window.kernel)
    dy = torch.randn(count, outputs, *window.output)

    def results(function, dtype):
        tensors = [tensor.to(dtype).detach() for tensor in (x, weight)]
        given = [tensors[index].requires_grad_() for index in wanted]
        y = function(*tensors)
        gradients = torch.autograd.grad(y, given, dy.to(dtype), create_graph=order > 1)
        if order > 1:
            gradients = torch.autograd.grad(sum(g.square().sum() for g in gradients), given)
        return y, *gradients

    options = (None, window.stride, window.padding, 1, groups)
    expected = results(lambda *both: torch.conv2d(*both, *options), torch.float64)
    found = results(lambda *both: convolve(algorithm, *both, window), torch.float32)
    for ours, theirs in zip(found, expected, strict=True):
        scale = float(theirs.detach().abs().max()) + 1
        torch.testing.assert_close(ours.double(), theirs, rtol=0, atol=3e-5 * scale)


@settings(max_examples=80, deadline=None, derandomize=True)
@given(st.integers(1, 9), CHANNELS, CHANNELS, pairs(1, 14))
def test_winograd_equals_the_direct_convolution_in_outputs_and_gradients(n, c, k, image):
    assert_as_direct(winograd, n, c, k, three_by_three(*image))


@pytest.mark.parametrize("algorithm", [depthwise, tapwise])
@settings(max_examples=80, deadline=None, derandomize=True)
@given(
    count=st.integers(1, 9),
    channels=st.sampled_from([16, 17, 40]),
    window=st.builds(Window, pairs(1, 9), pairs(1, 7), pairs(1, 3), pairs(0, 4)),
)
def test_the_others_do_for_any_filter_stride_and_padding(algorithm, count, channels, window):
    assume(min(window.output) > 0)
    assert_as_direct(algorithm, count, channels, channels if algorithm is depthwise else 5, window)


@pytest.mark.parametrize("algorithm", [depthwise, tapwise, winograd])
class TestEach:
    def test_second_derivatives_pass_through_it(self, algorithm):
        assert_as_direct(algorithm, 2, 16, 16, three_by_three(5, 6), order=2)

    @pytest.mark.parametrize("wanted", [(0,), (1,)])
    def test_the_input_or_the_weight_may_be_frozen(self, algorithm, wanted):
        assert_as_direct(algorithm, 2, 16, 16, three_by_three(5, 6), wanted=wanted)

    def test_several_threads_give_the_same(self, algorithm):
        threads = torch.get_num_threads()
        torch.set_num_threads(3)
        try:
            outputs = 22 if algorithm is depthwise else 11
            assert_as_direct(algorithm, 17, 22, outputs, three_by_three(18, 15))
        finally:
            torch.set_num_threads(threads)

    def test_a_nan_stays_in_its_own_image(self, algorithm):
        x = torch.randn(3, 19, 4, 4)
        x[1] = torch.nan
        weight = torch.randn(19, 1 if algorithm is depthwise else 19, 3, 3)
        y = convolve(algorithm, x, weight, three_by_three(4, 4))
        assert y.isnan().flatten(1).any(1).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("shape", "size", "options", "used"),
    [
        ((64, 16, 16, 16), 3, {}, winograd),
        ((64, 16, 16, 16), 3, {"bias": True}, winograd),
        ((2, 16, 16, 16), 3, {}, None),
        ((64, 16, 16, 16), 3, {"stride": 2}, None),
        ((64, 16, 16, 16), 5, {"groups": 16}, depthwise),
        ((64, 16, 16, 16), 5, {"groups": 8}, None),
        ((8, 128, 2, 2), 3, {}, tapwise),
    ],
)
def test_a_layer_takes_one_only_where_it_pays(shape, size, options, used):
    layer, x = Conv(shape[1], shape[1], size, **options), torch.randn(shape)
    if layer.bias is not None:
        torch.nn.init.normal_(layer.bias)
    y = layer(x)
    node = y.grad_fn if layer.bias is None else y.grad_fn.next_functions[0][0]
    assert getattr(node, "algorithm", None) is used
    torch.testing.assert_close(y, torch.nn.Conv2d.forward(layer, x), atol=1e-4, rtol=0)
