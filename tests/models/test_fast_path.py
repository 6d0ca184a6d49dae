"""A model on the fast path is held to its untouched twin."""

import copy
import gc
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint

from reca_search import swap
from reca_search.kernels import depthwise, linear, winograd
from reca_search.models.fast_path.forward import use_fast_path

pytestmark = pytest.mark.filterwarnings("error:training without")

BOTH = {"_ConvolutionBackward", "_FusedBackward"}


class Net(nn.Module):
    """`body` is a function of this model and of the stem's output."""

    def __init__(self, body, conv=None, norm=None):
        super().__init__()
        self.stem, self.head = nn.Conv2d(3, 16, 1), nn.Linear(16, 5)
        self.conv = conv or nn.Conv2d(16, 16, 3, padding=1)
        self.norm = norm or nn.BatchNorm2d(16)
        self.body, self.calls = body, 0

    def forward(self, x):
        self.calls += 1
        return self.head(self.body(self, self.stem(x)).mean((2, 3)))


def block(net, x):
    out = net.norm(net.conv(x))
    out += x
    return F.relu(out, inplace=True)


def used_twice(net, x):
    z = net.norm(net.conv(x))
    return z.relu() * z.sigmoid()


def viewed(net, x):
    return net.norm(net.conv(x).contiguous()).view(len(x), -1).relu().view(x.shape)


def hooked():
    net = Net(block)
    net.conv.register_forward_hook(lambda _, __, y: y.tanh())
    net.norm.register_forward_pre_hook(lambda _, given: 2 * given[0] + 1)
    net.conv.register_full_backward_hook(lambda _, gradients, __: (3 * gradients[0],))
    return net


class Standardised(nn.Conv2d):
    def forward(self, x):
        weight = self.weight - self.weight.mean((1, 2, 3), keepdim=True)
        return F.conv2d(x, weight=weight, padding="same")


def with_conv(*arguments, **options):
    return Net(block, nn.Conv2d(16, 16, *arguments, **options))


MODELS = {
    "in place": (lambda: Net(block), BOTH),
    "hooks": (hooked, BOTH),
    "norm used twice": (lambda: Net(used_twice), BOTH),
    "shared layers": (lambda: Net(lambda net, x: block(net, block(net, x))), BOTH),
    "subclass": (lambda: Net(block, Standardised(16, 16, 3, bias=False)), BOTH),
    "parametrised": (
        lambda: Net(block, parametrizations.spectral_norm(nn.Conv2d(16, 16, 3, padding=1))),
        BOTH,
    ),
    "dropout": (lambda: Net(lambda net, x: F.dropout(block(net, x), 0.5, net.training)), BOTH),
    "branches": (
        lambda: Net(lambda net, x: block(net, x if net.training and net.calls % 2 else -x)),
        BOTH,
    ),
    "depthwise": (lambda: with_conv((5, 7), padding=(2, 3), groups=16), BOTH),
    "reflection": (lambda: with_conv(5, padding=2, groups=16, padding_mode="reflect"), BOTH),
    "circular": (lambda: with_conv(3, padding=1, padding_mode="circular"), {"_FusedBackward"}),
    "dilated": (lambda: with_conv(3, padding=2, dilation=2), {"_FusedBackward"}),
    "grouped": (lambda: with_conv(3, padding=1, groups=2), {"_FusedBackward"}),
    "cumulative mean": (lambda: Net(block, norm=nn.BatchNorm2d(16, momentum=None)), BOTH),
    "no affine": (
        lambda: Net(block, norm=nn.BatchNorm2d(16, affine=False)),
        {"_ConvolutionBackward"},
    ),
    "view": (lambda: Net(viewed), {"_ConvolutionBackward"}),
    "checkpoint": (
        lambda: Net(lambda net, x: checkpoint(block, net, x, use_reentrant=False)),
        set(),
    ),
    "swapped": (lambda: swap(Net(block), "reca", torch.zeros(2, 3, 16, 16)), BOTH),
}


def twins(make):
    models = []
    for _ in range(2):
        torch.manual_seed(0)
        models.append(make().train().to(memory_format=torch.channels_last))
    use_fast_path(models[0])
    return models


def images():
    return torch.randn(64, 3, 16, 16).to(memory_format=torch.channels_last)


def kernels_in(y):
    nodes, seen = [y.grad_fn], set()
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            seen.add(node)
            nodes += [parent for parent, _ in node.next_functions]
    return {node.name() for node in seen if node.name().startswith("_")}


def two_steps_and_a_prediction(model):
    torch.manual_seed(1)
    for _ in range(2):
        y = model(images())
        y.square().sum().backward()
    with torch.no_grad():
        results = {"output": y.detach(), "prediction": model.eval()(images())}
    gradients = torch.cat([p.grad.flatten() for p in model.parameters()])
    return {**results, "gradients": gradients, **model.state_dict()}, kernels_in(y)


def assert_alike(fast, untouched, kernels, tolerance=1e-3):
    (found, used), (expected, _) = map(two_steps_and_a_prediction, (fast, untouched))
    assert [*found] == [*expected]
    for name, tensor in expected.items():
        assert (found[name] - tensor).float().norm() <= tolerance * tensor.float().norm(), name
    assert (used, fast.calls) == (kernels, untouched.calls)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_trains_as_it_would_untouched(name):
    make, kernels = MODELS[name]
    assert_alike(*twins(make), kernels)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_its_linear_layers_get_onednn_where_that_is_faster(monkeypatch):
    monkeypatch.setattr(linear, "ONEDNN_IS_FASTER", True)
    models = twins(
        lambda: Net(lambda net, x: net.conv(x).relu_(), nn.Linear(16, 32), nn.Identity())
    )
    assert_alike(*models, {"_LinearBackward"})


@pytest.mark.parametrize(
    ("algorithm", "function", "wrong", "named"),
    [
        (winograd, "forward", lambda y: 1.02 * y, "output|buffer"),
        (winograd, "forward", lambda y: y * torch.nan, "output"),
        (winograd, "forward", lambda y: 1 / 0, "ZeroDivisionError"),
        (depthwise, "backward", lambda both: (both[0], 1.2 * both[1]), "gradient of conv.weight"),
    ],
)
def test_a_wrong_kernel_sends_it_back_to_the_untouched_model(
    algorithm, function, wrong, named, monkeypatch
):
    right = getattr(algorithm, function)
    monkeypatch.setattr(algorithm, function, lambda *given: wrong(right(*given)))
    models = twins(MODELS["depthwise" if algorithm is depthwise else "parametrised"][0])
    with pytest.warns(UserWarning, match=f"without the CPU's fast path: .*({named})"):
        assert_alike(*models, set(), tolerance=0)


def test_evaluation_has_a_check_of_its_own(monkeypatch):
    fast, untouched = twins(lambda: Net(lambda net, x: x if net.training else block(net, x)))
    fast(x := images())
    monkeypatch.setattr(winograd, "forward", lambda x, *_: x.clone())
    with pytest.warns(UserWarning, match="fast path"):
        assert torch.equal(fast.eval()(x), untouched.eval()(x))


def test_a_network_that_magnifies_rounding_keeps_the_fast_path():
    def deep(net, x):
        for _ in range(40):
            x = net.norm(net.conv(x)).relu()
        return x

    assert kernels_in(twins(lambda: Net(deep))[0](images())) == BOTH


def test_a_copy_runs_its_own_weights_and_a_model_is_freed_at_once():
    fast, untouched = twins(lambda: Net(block))
    twin, reference = copy.deepcopy(fast), weakref.ref(fast)
    gc.disable()
    try:
        fast(images())
        del fast
        assert reference() is None
    finally:
        gc.enable()
    assert_alike(twin, untouched, BOTH)


def test_on_another_device_the_model_is_as_it_was_written():
    fast, _ = twins(lambda: Net(block))
    fast.to("meta")(images().to("meta"))
    assert "forward" not in vars(fast)
