import copy
import pickle
import random
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn
from torch.utils.checkpoint import checkpoint

from reca_search.activations import ReCA
from reca_search.activations.factory import activations_in
from reca_search.activations.registry import configure
from reca_search.errors import InputError
from reca_search.models import build_model
from reca_search.models.swap.replace import swap
from tests.models.swap.networks import AS_RELU, X, net, recas, widths


class Mixed(nn.Module):
    """A reused module, functions, a shared method, and a head that only trains."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(n, n + 1) for n in range(4, 8))
        self.aux, self.norm, self.relu = nn.Linear(5, 2), nn.BatchNorm1d(5), nn.ReLU(inplace=True)
        self.note = "kept"

    def step(self, x, layer):
        return layer(x).relu()

    def features(self, x):
        x = self.relu(self.norm(self.layers[0](x)))
        aux = F.relu(self.aux(x)).sum() if self.training else 0
        for layer in self.layers[1:3]:
            x = self.step(x, layer)
        return self.relu(self.layers[3](x)) + aux

    def forward(self, x):
        return F.dropout(self.features(x), 0.5, self.training)


@pytest.mark.parametrize(("name", "count"), [("resnet18", 17), ("resnet50", 49)])
def test_torchvisions_resnets_get_a_module_for_each_call(name, count):
    model, x = torchvision.models.get_model(name).eval(), torch.randn(1, 3, 32, 32)
    swapped = swap(model, "reca", x, **AS_RELU)
    assert len({module.alpha.data_ptr() for module in recas(swapped)}) == count
    assert not any(isinstance(module, nn.ReLU) for module in swapped.modules())
    torch.testing.assert_close(swapped(x), model(x))


def test_the_given_model_the_example_and_the_random_state_are_untouched():
    model, x = nn.Sequential(nn.ReLU(inplace=True), Mixed()), X.clone()
    text, state, generator = str(model), copy.deepcopy(model.state_dict()), torch.get_rng_state()
    swapped = swap(model, "reca", x)
    assert (str(model), x.equal(X), generator.equal(torch.get_rng_state())) == (text, True, True)
    for key, value in state.items():
        assert value.equal(model.state_dict()[key]) and value.equal(swapped.state_dict()[key])
    assert not {*model.parameters()} & {*swapped.parameters()}


def test_both_modes_behave_as_before_and_every_new_module_trains():
    model = Mixed().double().eval()
    swapped = swap(model, configure("reca", beta=0), X[:1].double(), delta=0)
    assert isinstance(swapped, Mixed)
    assert (swapped.note, widths(swapped)) == ("kept", [2, 5, 6, 7, 8])
    assert not any(module.training for module in swapped.modules())
    for training in (False, True):
        outputs = []
        for each in (model, swapped):
            torch.manual_seed(1)
            outputs.append(each.train(training)(X.double()))
        torch.testing.assert_close(*outputs)
    torch.testing.assert_close(swapped.norm.running_mean, model.norm.running_mean)
    outputs[1].sum().backward()
    assert all(module.alpha.grad.dtype == torch.float64 for module in recas(swapped))


def test_copies_and_state_dicts_hold_their_own_activations():
    swapped = swap(Mixed().eval(), "reca", X)
    for module in recas(swapped):
        nn.init.uniform_(module.alpha, 1, 2)
    expected, loaded = swapped(X), swap(Mixed().eval(), "reca", X)
    loaded.load_state_dict(swapped.state_dict())
    copies = [loaded, copy.deepcopy(swapped)]
    for module in recas(swapped):
        module.reset_parameters()
    assert not swapped(X).equal(expected)
    assert all(each(X).equal(expected) for each in copies)


def test_a_swapped_model_pickles():
    block = torchvision.models.resnet.BasicBlock(2, 2).eval()
    x = torch.randn(1, 2, 4, 4)
    swapped = swap(block, "reca", x, alpha=2)
    assert pickle.loads(pickle.dumps(swapped))(x).equal(swapped(x))


def test_other_methods_use_the_new_activations_or_refuse():
    swapped = swap(Mixed().eval(), "reca", X, alpha=2)
    assert swapped.features(X).equal(swapped(X))
    with pytest.raises(InputError, match=r"Mixed\.step .* cannot be called alone"):
        swapped.step(X, swapped.layers[0])


def test_threads_can_share_a_swapped_model():
    swapped = swap(Mixed().eval(), "reca", X, alpha=2)
    with ThreadPoolExecutor(3) as pool:
        assert all(y.equal(swapped(X)) for y in pool.map(swapped, [X] * 60))


def test_a_swapped_model_compiles_whole_and_exports():
    swapped = swap(Mixed().eval(), "reca", X, alpha=2)
    expected = swapped(X)
    torch.testing.assert_close(torch.export.export(swapped, (X,)).module()(X), expected)
    compiled = torch.compile(swapped, backend="eager", fullgraph=True)
    torch.testing.assert_close([compiled(X), compiled(X)], [expected, expected])


def test_a_graph_break_does_not_upset_the_count():
    def forward(self, x):
        x = F.relu(self.a(x))
        torch._dynamo.graph_break()
        return F.relu(self.b(x))

    swapped = swap(net(forward), "reca", X, alpha=2)
    torch.testing.assert_close(torch.compile(swapped, backend="aot_eager")(X), swapped(X))
    torch.compiler.reset()


def test_the_packages_own_networks_can_be_swapped_too():
    model = build_model("mobilenet_v3_small", classes=3, input_shape=(3, 16, 16), activation="relu")
    x = torch.randn(2, 3, 16, 16)
    swapped = swap(model.eval(), "reca", x, **AS_RELU)
    assert len(recas(swapped)) == len(activations_in(model, "relu"))
    torch.testing.assert_close(swapped(x), model(x))


class Swish(nn.Module):
    def forward(self, x):
        return x * torch.sigmoid(x)


class HardSigmoid(nn.Module):
    def forward(self, x):
        return F.relu6(x + 3) / 6


SPELLINGS = [
    lambda model, x: F.relu(x),
    lambda model, x: F.relu(x, inplace=True),
    lambda model, x: torch.relu(input=x),
    lambda model, x: torch.relu_(x),
    lambda model, x: x.relu_(),
    lambda model, x: torch.ops.aten.relu.default(x),
    lambda model, x: F.gelu(x, approximate="tanh"),
    lambda model, x: F.silu(x),
    lambda model, x: F.hardswish(x),
    lambda model, x: F.leaky_relu(x, 0.2),
    lambda model, x: model.relu6(x),
    lambda model, x: model.prelu(x),
    lambda model, x: model.swish(x),
    lambda model, x: model.nested(x),
    lambda model, x: (model.in_place(x), x)[1],
    lambda model, x: (x.view_as(x).relu_(), x)[1],
]


@pytest.mark.filterwarnings("ignore:The example did not reach")
@pytest.mark.parametrize("seed", range(12))
def test_any_mix_of_spellings_becomes_the_network_written_with_the_new_activation(seed):
    spellings = (SPELLINGS * 2)[seed:][:5] + random.Random(seed).choices(SPELLINGS, k=5)
    layers = nn.ModuleList(nn.Linear(n, n + 1) for n in range(4, 14))

    def forward(self, x):
        for layer, spelling in zip(self.layers, spellings, strict=True):
            x = spelling(self, layer(x))
        return x

    modules = {"relu6": nn.ReLU6(), "prelu": nn.PReLU(), "swish": Swish()}
    modules |= {"nested": nn.Sequential(nn.ELU()), "in_place": nn.ReLU(inplace=True)}
    swapped = swap(net(forward, layers=layers, **modules), "reca", X, alpha=1.5, beta=1)
    assert widths(swapped) == list(range(5, 15))
    twin = nn.Sequential(*(m for layer in layers for m in (layer, ReCA(alpha=1.5, beta=1))))
    torch.testing.assert_close(swapped(X), twin(X))
    swapped(X).sum().backward(), twin(X).sum().backward()
    torch.testing.assert_close(swapped.layers[0].weight.grad, layers[0].weight.grad)


def test_one_module_held_in_several_places_is_replaced_in_each():
    relu = nn.ReLU()
    model = nn.Sequential(nn.Linear(4, 5), relu, nn.Linear(5, 6), relu)
    assert [type(module) for module in swap(model, "mish", X)][1::2] == [nn.Mish, nn.Mish]


def test_a_block_with_tied_weights_keeps_its_activations_tied():
    def forward(self, x, steps):
        for _ in range(steps):
            x = self.cell(x)
        return x

    cell = net(lambda self, x: F.relu(self.a(x)), a=nn.Linear(4, 4))
    swapped = swap(net(forward, cell=cell), "reca", {"x": X, "steps": 2}, alpha=2)
    assert widths(swapped) == [4]
    assert swapped(X, 3).equal(swapped.cell(swapped(X, 2)))


def test_a_sequential_with_a_function_of_its_own_works():
    class Block(nn.Sequential):
        def forward(self, x):
            return F.relu(super().forward(x))

    model = Block(nn.Linear(4, 5), nn.ReLU(), nn.Linear(5, 6))
    swapped = swap(model, "reca", X, **AS_RELU)
    assert widths(swapped) == [5, 6]
    torch.testing.assert_close(swapped(X), model(X))


def test_gates_and_squeeze_and_excite_keep_their_own():
    def excite(self, x):
        scale = self.gate(self.b(F.relu(self.a(x.mean((2, 3))))))
        return F.relu(x * scale[..., None, None])

    model = nn.Sequential(
        nn.Conv2d(2, 4, 1),
        nn.Hardswish(),
        torchvision.ops.SqueezeExcitation(4, 2),
        net(excite, b=nn.Linear(5, 4), gate=HardSigmoid()),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        *(nn.Linear(4, 9), nn.ReLU(), nn.Linear(9, 1), nn.Sigmoid()),  # a head, not a gate
    )
    x = torch.randn(2, 2, 3, 3)
    swapped = swap(model, "reca", x, **AS_RELU)
    assert widths(swapped) == [4, 4, 9]
    model[1] = nn.ReLU()
    torch.testing.assert_close(swapped(x), model(x))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"placement": "early"}, [2, 5]),
        ({"placement": "late"}, [6, 7, 8]),
        ({"granularity": "layer"}, [1] * 5),
    ],
)
def test_settings_choose_the_sites_and_their_parameters(settings, expected):
    model = Mixed().eval()
    swapped = swap(model, "reca", X, **AS_RELU, **settings)
    assert widths(swapped) == expected
    torch.testing.assert_close(swapped(X), model(X))


@pytest.mark.parametrize("activation", ["relu", "gelu", nn.GELU()])
def test_transformers_do_not_slip_back_to_their_fast_path(activation):
    model = nn.Transformer(8, 2, 2, 2, 16, activation=activation, batch_first=True).eval()
    x, padding = torch.randn(2, 3, 8), torch.tensor([[False] * 3, [False, False, True]])
    swapped = copy.deepcopy(swap(model, "reca", (x, x), channel_dim=-1))
    ran = []
    for module in recas(swapped):
        module.register_forward_pre_hook(lambda *_: ran.append(1))
    with torch.no_grad():
        swapped(x, x, src_key_padding_mask=padding)
    assert (widths(swapped), len(ran)) == ([16] * 4, 4)


def test_a_decoder_layer_keeps_its_activation_module_through_copies():
    layer, x = nn.TransformerDecoderLayer(8, 2, 16, activation=nn.GELU()), torch.randn(2, 3, 8)
    swapped = swap(layer, "reca", (x, x), channel_dim=-1)
    assert isinstance(copy.deepcopy(swapped).activation, ReCA)


def test_control_flow_that_leaves_the_sites_alone_works():
    def forward(self, x):
        x = self.relu(self.a(x))
        return self.b(x) if x.sum() > 1 else -x

    model = net(forward, relu=nn.ReLU())
    swapped = swap(model, "reca", 9 * X, **AS_RELU)
    torch.testing.assert_close(swapped(0 * X[:1]), model(0 * X[:1]))


def test_a_path_that_the_example_did_not_take_raises_and_the_model_recovers():
    def forward(self, x, path=0):
        if path == 1:
            return F.relu(x)
        return self.spare(x) if path == 2 else self.relu(x)

    with pytest.warns(UserWarning, match="did not reach spare"):
        swapped = swap(net(forward, relu=nn.ReLU(), spare=nn.ReLU()), "reca", X, **AS_RELU)
    for path, message in ((1, r"Net\.forward made other"), (2, "spare was called where")):
        with pytest.raises(InputError, match=message):
            swapped(X, path)
    torch.testing.assert_close(swapped(X), F.relu(X))


def rectified(x):
    return F.relu(x)


def by_way_of_another(x):
    return rectified(x)


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.relu = nn.ReLU()

    def forward(self, x, path=0):
        return F.relu(x) if path else self.relu(x)


class Overriding(Branching):
    def forward(self, x, path=0):
        return super().forward(x, path)


class NamingItsBase(Branching):
    def forward(self, x, path=0):
        return Branching.forward(self, x, path)


LAYERS = types.ModuleType("layers")
LAYERS.block = rectified


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x, path=0: rectified(x) if path else self.relu(x),
        lambda self, x, path=0: by_way_of_another(x) if path else self.relu(x),
        lambda self, x, path=0: LAYERS.block(x) if path else self.relu(x),
        lambda self, x, path=0: (lambda: x.relu())() if path else self.relu(x),
        lambda self, x, path=0: sum(F.gelu(each) for each in x) if path else self.relu(x),
        Overriding,
        NamingItsBase,
    ],
)
def test_an_unreached_function_outside_the_method_does_not_stay_unnoticed(forward):
    model = forward() if isinstance(forward, type) else net(forward, relu=nn.ReLU())
    swapped = swap(model, "reca", X, **AS_RELU)
    torch.testing.assert_close(swapped(X), F.relu(X))
    with pytest.raises(InputError, match="made other activation calls"):
        swapped(X, 1)


@pytest.mark.parametrize("steps", [1, 3])
def test_another_number_of_calls_raises(steps):
    swapped = swap(net(lambda self, x, n: [F.relu(x) for _ in range(n)]), "reca", (X, 2))
    with pytest.raises(InputError, match="other activation calls"):
        swapped(X, steps)


def stored_method():
    model = net(lambda self, x: self.stored(x))
    type(model).step = lambda self, x: F.relu(x)
    model.stored = model.step
    return model


@pytest.mark.filterwarnings("ignore:.*torch.jit.script", "ignore:None of the inputs")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: net(lambda self, x: F.relu(x) if x.sum() > 0 else F.gelu(x)), "control flow"),
        (
            lambda: net(lambda self, x: self.a(x) if x.any() else self.b(x), a=Swish(), b=Swish()),
            "control flow .* in b never ran",
        ),
        (lambda: net(lambda self, x: checkpoint(F.relu, x, use_reentrant=True)), "checkpoints"),
        (stored_method, "goes around"),
        (lambda: nn.Sequential(nn.Linear(4, 4), nn.Tanh()), "calls no activation"),
        (lambda: nn.RNN(4, 4, nonlinearity="relu"), "one fused operation"),
        (lambda: torch.jit.script(nn.Sequential(nn.ReLU())), "is compiled"),
        (lambda: torch.fx.symbolic_trace(nn.Sequential(nn.ReLU())), "or traced"),
        (lambda: swap(Mixed(), "reca", X), "swapped before"),
        (lambda: nn.Linear(9, 9), "fails on the example"),
    ],
)
def test_what_cannot_be_swapped_whole_is_refused_with_the_reason(make, message):
    model = make()
    with pytest.raises(InputError, match=message):
        swap(model, "reca", X)


@pytest.mark.parametrize("family", ["rrelu", "crelu"])
def test_a_widening_activation_says_why_it_does_not_fit(family):
    with pytest.raises(InputError, match="several outputs for each channel"):
        swap(Mixed(), family, X)


def test_a_family_argument_called_width_does_not_make_it_a_widening_one(tmp_path):
    file = tmp_path / "bump.py"
    file.write_text(
        "from torch import nn\n"
        "class Bump(nn.Module):\n"
        "    def __init__(self, width=2.0):\n"
        "        super().__init__()\n"
        "        self.width = width\n"
        "    def forward(self, x):\n"
        "        return (-(x / self.width) ** 2).exp()\n"
    )
    swapped = swap(nn.Sequential(nn.ReLU()), f"{file}:Bump", X, width=3.0)
    torch.testing.assert_close(swapped(X), (-((X / 3) ** 2)).exp())
