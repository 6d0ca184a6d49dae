import copy
import io
import pickle
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from reca_search.activations import ReCA, without_kernels
from reca_search.activations.parametric import recomputing
from reca_search.errors import InputError

PRECISIONS = [torch.float32, torch.float16, torch.bfloat16]


def equation_1(x, alpha, beta, delta):
    return alpha * torch.relu(x) * (((1 + torch.tanh(x)) / 2) ** beta + torch.sigmoid(x) ** delta)


def with_gradients(y, inputs, dy):
    return [y, *torch.autograd.grad(y, inputs, dy.to(y.dtype))]


def on_kernel(y):
    return "Fused" in y.grad_fn.name()


@pytest.mark.parametrize("path", ["kernel", "plain"])
@settings(max_examples=40, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**31), exponent=st.sampled_from([0, 0.05, 2, 30]))
def test_values_and_all_four_gradients_match_equation_1_in_float64(path, seed, exponent):
    torch.manual_seed(seed)
    reca = ReCA((200,))
    with torch.no_grad():
        reca.alpha.uniform_(0.01, 2)
        reca.beta.uniform_(0, exponent)
        reca.delta.uniform_(0, exponent)
    # Below −15 the formula as printed fails even in float64.
    x = (torch.randn(1, 200) * 10 ** torch.empty(200).uniform_(-3, 2)).clamp(min=-15)
    x, dy = x.requires_grad_(), torch.randn(1, 200)
    with nullcontext() if path == "kernel" else without_kernels():
        y = reca(x)
    assert on_kernel(y) == (path == "kernel")
    inputs = [x, *reca.parameters()]
    exact = [tensor.detach().double().requires_grad_() for tensor in inputs]
    expected = with_gradients(equation_1(*exact), exact, dy)
    for found, wanted in zip(with_gradients(y, inputs, dy), expected, strict=True):
        torch.testing.assert_close(found.double(), wanted, rtol=1e-5 + 2e-6 * exponent, atol=1e-9)


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("exponent", [0.0, 0.05, 2.0, 1e3])
@pytest.mark.parametrize("cast_module", [False, True])
def test_zeros_and_huge_inputs_give_finite_values_and_gradients(dtype, exponent, cast_module):
    sizes = torch.tensor([0, 1e-30, 1e-4, 1, 3.5, 5, 9.5, 20, 88, 104, 1e3, 1e4])
    x = torch.cat([sizes, -sizes]).to(dtype)[None].requires_grad_()
    reca = ReCA(24, beta=exponent, delta=exponent).to(dtype if cast_module else torch.float32)
    y = reca(x)
    assert y.dtype == dtype
    for tensor in with_gradients(y, [x, *reca.parameters()], torch.ones_like(y)):
        assert tensor.isfinite().all()


@pytest.mark.parametrize("dtype", [*PRECISIONS, torch.float64])
def test_it_is_exactly_relu_at_alpha_one_half_and_zero_exponents(dtype):
    x = (torch.randn(4, 3, 50) * 30).to(dtype).requires_grad_()
    dy = torch.randn(x.shape)
    found = with_gradients(ReCA(3, 0.5, 0, 0)(x), x, dy)
    assert all(map(torch.equal, found, with_gradients(torch.relu(x), x, dy)))


def test_a_nan_input_is_passed_on():
    assert ReCA()(torch.tensor([1.0, torch.nan, -1.0])).isnan().tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("arguments", "input_shape", "view"),
    [
        ({}, (), ()),
        ({}, (0, 3), ()),
        ({"shape": 3}, (3,), (3,)),
        ({"shape": 3}, (2, 3), (3,)),
        ({"shape": 3}, (2, 3, 3), (3, 1)),
        ({"shape": 3}, (2, 3, 4, 5, 2), (3, 1, 1, 1)),
        ({"shape": 3, "channel_dim": -1}, (2, 3, 3), (3,)),
        ({"shape": 3, "channel_dim": 2}, (2, 4, 3, 5), (3, 1)),
        ({"shape": (3, 4, 5)}, (2, 3, 4, 5), (3, 4, 5)),
    ],
)
def test_it_takes_any_rank(arguments, input_shape, view):
    reca, x = ReCA(**arguments), torch.randn(input_shape)
    nn.init.uniform_(reca.alpha, 0.1, 2)
    expected = equation_1(x, reca.alpha.view(view), 0.05, 0.05)
    torch.testing.assert_close(reca(x), expected)


@pytest.mark.parametrize("input_shape", [(2, 5, 4), (2, 1, 4)])
def test_an_input_with_other_channels_is_refused(input_shape):
    with pytest.raises(InputError, match=r"ReCA\(4, channel_dim=1\) does not fit .*\(2, \d, 4\)"):
        ReCA(4)(torch.zeros(input_shape))


@pytest.mark.parametrize(
    "bad", [{"alpha": 0}, {"beta": -1}, {"delta": float("nan")}, {"terms": "cos"}, {"shape": 0}]
)
def test_a_bad_setting_is_named(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        ReCA(**bad)


def test_numpy_numbers_are_accepted():
    reca = ReCA(np.int64(3), alpha=np.float32(0.25))
    assert reca(torch.ones(2, 3, 4)).shape == (2, 3, 4)


@pytest.mark.parametrize(
    ("terms", "trained", "exponents"),
    [("tanh", ["alpha", "beta"], (2, 0)), ("sigmoid", ["alpha", "delta"], (0, 3))],
)
def test_an_ablated_term_is_constant_and_untrained(terms, trained, exponents):
    reca, x = ReCA(beta=2, delta=3, terms=terms), torch.randn(50)
    reca.reset_parameters()
    assert [name for name, _ in reca.named_parameters()] == trained
    torch.testing.assert_close(reca(x), equation_1(x, 0.5, *exponents))


def test_frozen_parameters_get_no_gradient_but_the_input_does():
    reca, x = ReCA(frozen=True), torch.ones(3, requires_grad=True)
    reca(x).sum().backward()
    assert x.grad.all()
    assert [p.grad for p in reca.parameters()] == [None] * 3


def descend(reca, optimizer, sign, steps):
    def loss():
        optimizer.zero_grad()
        total = sign * sum(p.sum() for p in reca.parameters())
        total.backward()
        return total

    for _ in range(steps):
        optimizer.step(loss)


@pytest.mark.parametrize(
    "optimizer",
    [torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW, torch.optim.RMSprop, torch.optim.LBFGS],
)
@pytest.mark.parametrize(
    "copier", [lambda m: m, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_bounds_hold_under_stock_optimizers_and_can_be_left_again(optimizer, copier):
    reca = copier(ReCA(2))
    descend(reca, optimizer(reca.parameters(), lr=0.5), +1, steps=5)
    assert reca.beta.tolist() == reca.delta.tolist() == [0, 0]
    assert ((reca.alpha > 0) & (reca.alpha < 1e-5)).all()

    reca.zero_grad()
    reca(torch.ones(1, 2)).sum().backward()
    assert all(p.grad.all() for p in reca.parameters())
    descend(reca, optimizer(reca.parameters(), lr=0.1), -1, steps=1)
    assert all((p > 1e-3).all() for p in reca.parameters())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_parameter_set_out_of_bounds_acts_as_the_bound_and_keeps_its_gradient(dtype):
    reca, x = ReCA(beta=0, delta=0).to(dtype), torch.rand(9, dtype=dtype)
    nn.init.constant_(reca.beta, -3)
    assert torch.equal(reca(x), x)
    assert torch.autograd.grad(reca(x).sum(), reca.beta)[0] < 0


def test_another_optimizers_step_does_not_spoil_a_pending_backward_pass():
    reca = ReCA()
    y = reca(torch.ones(3)).sum()
    torch.optim.SGD(nn.Linear(1, 1).parameters()).step()
    y.backward()
    assert reca.alpha.grad > 0


def test_the_state_dict_holds_alpha_beta_and_delta_themselves():
    source, target, file = ReCA(3, 0.25, 1, 2), ReCA(3), io.BytesIO()
    torch.save(source.state_dict(), file)
    state = torch.load(io.BytesIO(file.getvalue()))
    assert {k: v[0].item() for k, v in state.items()} == {"alpha": 0.25, "beta": 1, "delta": 2}
    target.load_state_dict(state)
    x = torch.randn(2, 3)
    assert torch.equal(target(x), source(x))


def test_second_derivatives_agree_with_equation_1():
    reca, x = ReCA(beta=1.5, delta=0.7), torch.randn(20, requires_grad=True)

    def penalty_gradients(y):
        (slope,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [x, *reca.parameters()])

    expected = penalty_gradients(equation_1(x, *reca.parameters()))
    torch.testing.assert_close(penalty_gradients(reca(x)), expected, rtol=1e-4, atol=1e-5)


def test_function_transforms_and_forward_mode_give_the_same_slope():
    reca, x = ReCA(beta=1.5), torch.randn(7)
    slope = torch.autograd.functional.jacobian(reca, x, vectorize=True).diagonal()
    torch.testing.assert_close(torch.vmap(torch.func.grad(reca))(x), slope)
    with torch.autograd.forward_ad.dual_level():
        dual = reca(torch.autograd.forward_ad.make_dual(x, torch.ones(7)))
        torch.testing.assert_close(torch.autograd.forward_ad.unpack_dual(dual).tangent, slope)


def test_its_output_can_be_changed_in_place():
    x = torch.ones(5, requires_grad=True)
    ReCA(beta=0, delta=0)(x).mul_(3).sum().backward()
    assert x.grad.tolist() == [3] * 5


@pytest.fixture
def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(2, 4, 1), ReCA(4, beta=1, delta=2)).eval()


def test_under_autocast_it_keeps_the_low_precision(network):
    x = torch.randn(2, 2, 3, 3)
    with torch.autocast("cpu", torch.bfloat16):
        y = network(x)
    assert y.dtype == torch.bfloat16
    torch.testing.assert_close(y.float(), network(x), atol=0.03, rtol=0.03)


def test_it_compiles_as_one_graph(network):
    x, dy = torch.randn(2, 2, 3, 3), torch.randn(2, 4, 3, 3)
    compiled = torch.compile(network, fullgraph=True, backend="aot_eager")
    parameters = [*network.parameters()]
    expected = with_gradients(network(x), parameters, dy)
    torch.testing.assert_close(with_gradients(compiled(x), parameters, dy), expected)


def test_it_exports_with_any_batch_size_and_runs_in_onnx(network):
    example, x = torch.randn(2, 2, 3, 3), torch.randn(5, 2, 3, 3) * 20
    program = torch.export.export(network, (example,), dynamic_shapes=[{0: torch.export.Dim("n")}])
    torch.testing.assert_close(program.module()(x), network(x))
    (from_onnx,) = torch.onnx.export(program, verbose=False)(x)
    torch.testing.assert_close(from_onnx, network(x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_recomputing_changes_no_gradient(dtype):
    module, x = ReCA(3, beta=1, delta=2), torch.randn(4, 3, 5, dtype=dtype, requires_grad=True)

    def gradients():
        with without_kernels():
            return torch.autograd.grad(module(x).square().sum(), [x, *module.parameters()])

    with recomputing():
        found = gradients()
    torch.testing.assert_close(found, gradients(), rtol=0, atol=0)
