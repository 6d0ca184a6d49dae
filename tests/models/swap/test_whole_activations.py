import pytest
import torch
import torch.nn.functional as F
from torch import nn

from reca_search.errors import InputError
from reca_search.models.swap.replace import swap
from tests.models.swap.networks import X, net


def own(forward, **members):
    """A module with this forward method. A number stands for a parameter for each channel."""
    module = type("Own", (nn.Module,), {"forward": forward})()
    for name, member in members.items():
        is_number = isinstance(member, float)
        setattr(module, name, nn.Parameter(torch.full([5], member)) if is_number else member)
    return module


def between_layers(*modules):
    return nn.Sequential(nn.Linear(4, 5), *modules, nn.Linear(5, 2))


@pytest.mark.parametrize(
    "make",
    [
        lambda: own(lambda m, x: F.relu(x).square()),
        lambda: own(lambda m, x: m.relu(x) ** 2, relu=nn.ReLU(inplace=True)),
        lambda: own(lambda m, x: m.s * m.relu(x) ** 2 + m.b, relu=nn.ReLU(), s=0.9, b=-0.4),
        lambda: own(lambda m, x: m.s * F.relu(x) ** 2 + m.b, s=-0.1, b=3.0),
        lambda: own(lambda m, x: F.relu(x) - m.slope * F.relu(-x), slope=0.2),
        lambda: own(lambda m, x: x * torch.sigmoid(m.beta * x), beta=1.0),
        lambda: own(lambda m, x: x * torch.sigmoid(1.702 * x)),
        lambda: own(lambda m, x: 0.5 * x * (1 + torch.tanh(0.8 * (x + 0.044715 * x**3)))),
        lambda: own(lambda m, x: F.gelu(x).clamp(-10, 10)),
        lambda: own(lambda m, x: F.gelu(x) * 1.7),
        lambda: own(lambda m, x: F.leaky_relu(x, 0.1) - 0.4),
        lambda: own(lambda m, x: F.elu(x) + 1),
        lambda: nn.Threshold(0, 1e-6),
        lambda: own(lambda m, x: F.relu(x) + F.relu(-x)),
    ],
)
def test_an_activation_module_is_replaced_whole_with_its_parameters(make):
    model = between_layers(make())
    swapped = swap(model, "mish", X)
    assert type(swapped[1]) is nn.Mish
    torch.testing.assert_close(swapped(X), model[2](F.mish(model[0](X))))


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x, act: act(x * m.weight + m.bias),
        lambda m, x, act: act(x + m.bias),
        lambda m, x, act: act(x / x.abs().max()),
        lambda m, x, act: F.dropout(act(x), 0.001, m.training),
    ],
)
def test_a_layer_that_ends_in_a_rectifier_keeps_the_rest(forward):
    model = between_layers(own(lambda m, x: forward(m, x, F.relu), weight=1.0, bias=0.0)).eval()
    swapped = swap(model, "mish", X)
    assert {*swapped.state_dict()} == {*model.state_dict()}
    assert isinstance(swapped[1], type(model[1]))
    torch.testing.assert_close(swapped(X), model[2](forward(model[1], model[0](X), F.mish)))


def test_a_block_whose_shortcut_is_optional_is_not_taken_for_an_activation():
    join = own(lambda m, x, shortcut=None: F.relu(x if shortcut is None else x + shortcut))
    swapped = swap(net(lambda m, x: m.join(x, x.flip(0)), join=join), "mish", X)
    torch.testing.assert_close(swapped(X), F.mish(X + X.flip(0)))


@pytest.mark.parametrize(
    "formula",
    [
        lambda m, x: F.relu(x) ** 2,
        lambda m, x: m.relu(x).square_(),
        lambda m, x: (y := x.relu()) * y,
        lambda m, x: x * F.relu(x),
        lambda m, x: (m.scale * F.relu(x)).pow(2) + m.scale,
        lambda m, x: F.relu(x).view(-1, 5) ** 2,
        lambda m, x: F.relu(x) - 0.1 * F.relu(-x),
        lambda m, x: F.relu(x) + x.sin(),
        lambda m, x: F.relu(x) * x.sigmoid(),
        lambda m, x: F.relu(x).clamp(max=6),
        lambda m, x: F.elu(x) + 1,
        lambda m, x: x * F.relu6(x + 3) / 6,
        lambda m, x: m.relu(x + 3) / 6,
        lambda m, x: F.relu(x).clamp(max=20),
        # Its plain output is used too.
        lambda m, x: (y := F.relu(x)) ** 2 + y.flip(1),
        lambda m, x: (y := F.relu(x)).square() * y.mean(),
        lambda m, x: torch.cat([y := F.relu(x), y * y])[2:5],
        # It has no rectifier.
        lambda m, x: x * x.sigmoid(),
        lambda m, x: x * m.gate(x),
        lambda m, x: F.dropout(x * torch.sigmoid(m.scale * x), 1e-9) + x.flip(0),
        lambda m, x: 0.5 * x * (1 + torch.erf(x / 2**0.5)),
        lambda m, x: x * torch.tanh(F.softplus(x)) * x.flip(1),
        lambda m, x: x.clamp_(min=0),
        lambda m, x: torch.max(x, torch.zeros_like(x)),
        lambda m, x: torch.where(x > 0, x, 0.1 * x),
        lambda m, x: (x > 0).float() * x,
    ],
)
def test_an_inline_formula_is_refused_with_its_line_and_can_be_excluded(formula):
    members = {"relu": nn.ReLU(inplace=True), "scale": nn.Parameter(torch.ones(5))}
    members["gate"] = own(lambda m, x: F.relu6(x + 3) / 6)
    block = net(lambda m, x: m.b(formula(m, m.a(x))), **members)
    model = nn.Sequential(block, nn.ReLU())
    with pytest.raises(InputError, match=r"exclude: \[0") as refusal:
        swap(model, "mish", X)
    assert str(refusal.value).startswith(f"{__file__}, line {formula.__code__.co_firstlineno}: ")
    torch.testing.assert_close(swap(model, "mish", X, exclude=["0"])(X), F.mish(block(X)))


def test_a_formula_that_is_spread_over_two_modules_is_refused():
    with pytest.raises(InputError, match="ReLU is only a part of the formula"):
        swap(between_layers(nn.ReLU(), own(lambda m, x: x * x)), "mish", X)


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x, act: act(m.a(x)) + m.other(x),
        lambda m, x, act: (y := m.a(x)) + act(y),
        lambda m, x, act: m.other(x) + 0.1 * act(m.a(x)),
        lambda m, x, act: sum([act(m.a(x)), act(m.other(x))]) / 2,
        lambda m, x, act: F.dropout(act(m.a(x)), 0.5, m.training),
        lambda m, x, act: act(m.a(x)) * m.other(x),
        lambda m, x, act: (halves := m.a(x)[:, :4].chunk(2, 1))[0] * act(halves[1]),
        lambda m, x, act: (halves := act(m.a(x))[:, :4].chunk(2, 1))[0] * halves[1],
        lambda m, x, act: m.scale * act(m.a(x) + m.scale) + m.scale,
        lambda m, x, act: m.scale.exp() * act(m.a(x)),
        lambda m, x, act: torch.addcmul(m.scale, act(m.a(x)), m.scale),
        lambda m, x, act: act(act(m.a(x))),
        lambda m, x, act: (y := act(m.a(x))) * y.square().mean(1, True).add(1e-6).rsqrt(),
        lambda m, x, act: (y := act(m.a(x))) + (y > 0).float().mean(),
        lambda m, x, act: F.local_response_norm(act(m.a(x))[..., None], 3),
        lambda m, x, act: act(m.a(x)).nan_to_num().half(),
        lambda m, x, act: m.pool(act(m.a(x))),
        lambda m, x, act: m.tanh(act(m.a(x))),
        lambda m, x, act: act(m.a(x)).sigmoid(),
        lambda m, x, act: ((y := act(m.a(x))), y**2)[0],
        lambda m, x, act: act(m.a(x)) * F.relu(m.scale - 2),
    ],
)
def test_what_ordinary_models_do_around_an_activation_is_no_formula(forward):
    model = net(
        lambda m, x: forward(m, x, F.relu),
        other=nn.Linear(4, 5),
        scale=nn.Parameter(torch.randn(5) + 2),
        pool=own(lambda m, x: x.clamp(min=1e-6).pow(3).mean(1).pow(1 / 3)),
        tanh=nn.Tanh(),
    ).eval()
    torch.testing.assert_close(swap(model, "mish", X)(X), forward(model, X, F.mish))


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.b(F.normalize(m.a(x))),
        lambda m, x: m.b(m.a(x).clamp(min=1e-6).pow(3)),
        lambda m, x: m.b(m.a(x).clamp(-3, 9).tanh()),
        lambda m, x: m.b(m.a(x).clamp(0, 1)),
        lambda m, x: m.b(F.softplus(m.a(x))),
        lambda m, x: m.b(torch.max(m.a(x), torch.tensor(-1e9))),
        lambda m, x: m.b((y := m.a(x)) * (y.var(1, keepdim=True).clamp(0) + 1e-6).rsqrt()),
        lambda m, x: m.b(m.a(x.clamp(0, 255))),
        lambda m, x: m.a(x).clamp(min=0),
    ],
)
def test_a_bound_or_another_curve_is_no_hand_written_rectifier(forward):
    model = nn.Sequential(net(forward), nn.ReLU())
    torch.testing.assert_close(swap(model, "mish", X)(X), F.mish(model[0](X)))


def test_hardtanh_is_kept_unless_it_is_a_clipped_relu():
    swapped = swap(between_layers(nn.Hardtanh(), nn.Hardtanh(0, 20)), "mish", X)
    assert [type(module) for module in swapped[1:3]] == [nn.Hardtanh, nn.Mish]
