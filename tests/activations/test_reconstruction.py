import random

import pytest
import torch
from torch import nn

from reca_search.activations import ConcatenatedReLU, ReflectedReLU, reconstruction
from reca_search.activations.reconstruction import reconstruct
from reca_search.errors import InputError


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["dense", "iterative"])
def each_solver(request, monkeypatch):
    if request.param == "iterative":
        monkeypatch.setattr(reconstruction, "DENSE_VALUES", 0)


@pytest.mark.parametrize("activation", [ReflectedReLU, ConcatenatedReLU])
@pytest.mark.parametrize("bias", [True, False])
def test_a_linear_layer_of_full_rank_gives_its_input_back(activation, bias):
    layer, x = nn.Linear(6, 9, bias).double(), torch.randn(2, 3, 6).double()
    found = reconstruct(layer, activation(channel_dim=-1)(layer(x)))
    torch.testing.assert_close(found, x, rtol=0, atol=1e-12)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("inputs", "outputs", "rank"), [(8, 3, 3), (8, 12, 3), (256, 256, 100)])
def test_a_rank_deficient_layer_gives_the_projection_on_its_filters(inputs, outputs, rank, dtype):
    span = torch.linalg.qr(torch.randn(inputs, rank, dtype=dtype)).Q
    layer, x = nn.Linear(inputs, outputs, dtype=dtype), torch.randn(5, inputs, dtype=dtype)
    layer.weight.data = torch.randn(outputs, rank, dtype=dtype) @ span.T
    found = reconstruct(layer, ReflectedReLU()(layer(x)))
    torch.testing.assert_close(found, x @ span @ span.T, rtol=0, atol=1e-4)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("seed", range(16))
def test_any_convolution_gives_the_projection_on_its_filters(seed, each_solver):
    pick = random.Random(seed).choice
    axes, groups, stride = pick([1, 2, 2, 3]), pick([1, 2]), pick([1, 2])
    layer = getattr(nn, f"Conv{axes}d")(
        2,
        pick([2, 6, 16]),
        kernel_size=[pick([1, 2, 3]) for _ in range(axes)],
        stride=stride,
        padding=pick([0, 1, "same"] if stride == 1 else [0, 1]),
        dilation=pick([1, 2]),
        groups=groups,
        bias=pick([True, False]),
        padding_mode=pick(["zeros", "reflect", "circular"]),
    ).double()
    x = torch.randn(3, 2, *(6, 5, 5)[:axes]).double()
    x[1] = 0
    matrix = torch.autograd.functional.jacobian(layer, x[:1], vectorize=True).view(-1, x[0].numel())
    _, values, rows = torch.linalg.svd(matrix, full_matrices=False)
    span = rows[values > 1e-10]
    found = reconstruct(layer, ReflectedReLU()(layer(x)), x.shape[1:] if stride > 1 else None)
    torch.testing.assert_close(found.flatten(1), x.flatten(1) @ span.T @ span, rtol=0, atol=1e-5)


def test_a_real_stem_is_inverted_without_its_matrix():
    # As a dense matrix, this layer would take 6 GB.
    layer, x = nn.Conv2d(3, 64, 7, stride=2, padding=3), torch.randn(1, 3, 64, 64)
    found = reconstruct(layer, ReflectedReLU()(layer(x)), (3, 64, 64))
    torch.testing.assert_close(found, x, rtol=0, atol=1e-5)
    assert layer.bias is not None and layer.weight.dtype == torch.float32


def test_an_unfinished_solution_is_not_passed_off_as_exact():
    layer, x = nn.Conv2d(3, 3, 3, padding=1), torch.randn(1, 3, 20, 20)
    with pytest.warns(UserWarning, match="after 5 iterations"):
        reconstruct(layer, ReflectedReLU()(layer(x)), iterations=5)


@pytest.mark.parametrize(
    ("layer", "shape", "input_shape", "message"),
    [
        (nn.Linear(2, 3), (1, 3), None, "would have 12 after reflected ReLU"),
        (nn.Conv2d(1, 1, 3, 2), (1, 4, 2, 2), None, "pass input_shape"),
        (nn.Conv2d(1, 1, 3, 2), (1, 4, 2, 2), (1, 9, 9), "does not give outputs"),
        (nn.Conv2d(1, 1, 3), (4, 2, 2), None, "expected a batch"),
        (nn.MaxPool2d(2), (1, 4, 2, 2), None, "not MaxPool2d"),
    ],
)
def test_what_does_not_fit_is_refused(layer, shape, input_shape, message):
    with pytest.raises(InputError, match=message):
        reconstruct(layer, torch.zeros(shape), input_shape)
