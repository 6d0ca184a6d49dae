import itertools

import pytest
import torch
import torchvision
from torch.nn import functional as F

from benchmarks import peer_networks
from benchmarks.steps import TASKS
from reca_search.activations import ReCA
from reca_search.activations.registry import FAMILIES, configure
from reca_search.errors import InputError
from reca_search.models import build_model
from reca_search.models.build import count_parameters
from reca_search.models.registry import ARCHITECTURES
from reca_search.models.sites import Site

# One of each class of network, as small as it can be made.
SMALL = {
    "small_cnn": {"width": 0.25},
    "resnet": {"depth": 14, "width": 0.25},
    "wrn": {"depth": 16, "width": 0.25},
    "densenet121": {"width": 0.0625},
    "densenet121_bc": {"width": 0.0625},
    "mobilenet_v3_small": {"width": 0.125},
}


def variants(family):
    """The family at every granularity and width."""
    settings = FAMILIES[family].settings
    choices = [
        [(k, v) for v in settings[k].options] for k in ("granularity", "width") if k in settings
    ]
    return [configure(family, **dict(chosen)) for chosen in itertools.product(*choices)]


def small(model, activation, shape=(2, 9, 8), **options):
    return build_model(model, 5, shape, activation, seed=0, **SMALL[model], **options)


def parameters_of(*arguments, folded=False, **options):
    with torch.device("meta"):
        return count_parameters(build_model(*arguments, **options), folded)


def test_the_small_networks_stand_for_every_architecture():
    def kind(name):
        return ARCHITECTURES[name].target, ARCHITECTURES[name].fixed.get("bottleneck")

    assert {*map(kind, SMALL)} == {*map(kind, ARCHITECTURES)}


@pytest.mark.parametrize(
    ("model", "classes", "with_relu", "channels"),
    [
        ("resnet20", 10, 269_722, 688),
        ("resnet32", 100, 470_004, 1_136),
        ("resnet56", 100, 858_868, 2_032),
        ("wrn16_8", 10, 10_961_370, 3_600),
        ("densenet121", 200, 10_051_912, 34_400),
    ],
)
def test_parameter_counts_are_those_of_the_papers_table_9(model, classes, with_relu, channels):
    assert parameters_of(model, classes) == with_relu
    assert parameters_of(model, classes, activation="reca") == with_relu + 3 * channels


@pytest.mark.parametrize(
    ("ours", "theirs"), [("densenet121_bc", "densenet121"), ("mobilenet_v3_small",) * 2]
)
def test_the_standard_networks_have_torchvisions_parameter_counts(ours, theirs):
    with torch.device("meta"):
        reference = torchvision.models.get_model_builder(theirs)
        expected = count_parameters(reference())
    assert parameters_of(ours, 1000, (3, 224, 224)) == expected


@pytest.mark.parametrize("model", [name for name in TASKS if "torchvision" not in name])
def test_the_benchmarks_peer_is_the_same_network(model):
    classes, side, *_ = TASKS[model]
    ours = build_model(model, classes, (3, side, side), "reca").eval()
    peer = peer_networks.build(model, classes, peer_networks.ReCA).eval()
    for theirs, mine in zip(peer.parameters(), ours.parameters(), strict=True):
        theirs.data = mine.data.view(theirs.shape)
    x = torch.randn(1, 3, side, side)
    with torch.no_grad():
        expected = peer(x)
        assert (ours(x) - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("model", SMALL)
@pytest.mark.parametrize("family", FAMILIES)
def test_every_activation_trains_for_a_step_in_every_architecture(model, family):
    for config in variants(family):
        network = small(model, config)
        before = network.classifier.weight.clone()
        F.cross_entropy(network(torch.randn(4, 2, 9, 8)), torch.arange(4)).backward()
        assert all(p.grad.isfinite().all() for p in network.parameters())
        torch.optim.SGD(network.parameters(), 0.1).step()
        assert not torch.equal(network.classifier.weight, before)


@pytest.mark.parametrize("model", SMALL)
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 28, 28), (3, 33, 64), (3, 130, 128)])
def test_images_of_any_size_fit_with_one_parameter_per_neuron(model, shape):
    network = small(model, configure("prelu", granularity="neuron"), shape)
    assert network(torch.randn(2, *shape)).shape == (2, 5)


def outputs_and_gradients(network):
    torch.manual_seed(0)  # for the images and for dropout
    y = network.double()(torch.randn(6, 2, 9, 8, dtype=torch.float64))
    return y, torch.autograd.grad(F.cross_entropy(y, torch.arange(6) % 5), [*network.parameters()])


@pytest.mark.parametrize("model", SMALL)
@pytest.mark.parametrize("family", ["rrelu", "crelu"])
@pytest.mark.parametrize("placement", ["all", "early", "late"])
def test_with_its_extra_weights_zeroed_a_widened_network_is_its_relu_twin(model, family, placement):
    twin, wide = (
        small(model, "relu"),
        small(model, configure(family, width="full", placement=placement)),
    )
    assert count_parameters(wide) > count_parameters(twin)
    with torch.no_grad():
        for narrow, widened in zip(twin.parameters(), wide.parameters(), strict=True):
            if narrow.shape == widened.shape:
                widened.copy_(narrow)
            else:
                widened.zero_()[:, :: widened.shape[1] // narrow.shape[1]] = narrow
    torch.testing.assert_close(outputs_and_gradients(wide)[0], outputs_and_gradients(twin)[0])


@pytest.mark.parametrize("model", SMALL)
def test_folded_equals_unfolded_in_outputs_and_gradients(model):
    folded, unfolded = (
        small(model, configure("rrelu", width="full"), fold=f) for f in (True, False)
    )
    assert count_parameters(folded, folded=True) < count_parameters(unfolded, folded=True)
    torch.testing.assert_close(outputs_and_gradients(folded), outputs_and_gradients(unfolded))


@pytest.mark.parametrize("model", ARCHITECTURES)
@pytest.mark.parametrize("placement", ["all", "early", "late"])
def test_matched_width_is_within_5_percent_of_relus_parameters(model, placement):
    config = configure("rrelu", placement=placement)
    matched = parameters_of(model, 100, activation=config, folded=True)
    assert matched == pytest.approx(parameters_of(model, 100), rel=0.05)


@pytest.mark.parametrize("model", SMALL)
def test_early_and_late_share_out_the_sites_in_order(model):
    def placed(placement):
        sites = small(model, configure("reca", placement=placement)).modules()
        return [isinstance(site.activation, ReCA) for site in sites if isinstance(site, Site)]

    early = placed("early")
    assert early == sorted(early, reverse=True)
    assert (early[0], early[-1]) == (True, False)
    assert placed("late") == [not each for each in early]


def test_a_seed_gives_candidates_the_same_weights_where_shapes_allow():
    relu = dict(build_model("resnet20", seed=3).named_parameters())
    wide = configure("rrelu", width="full", placement="early")
    for activation in ("reca", wide):
        other = dict(build_model("resnet20", activation=activation, seed=3).named_parameters())
        assert all(torch.equal(p, other[k]) for k, p in relu.items() if p.shape == other[k].shape)
    assert not torch.equal(relu["blocks.0.conv1.weight"], relu["blocks.0.conv2.weight"])
    assert not torch.equal(relu["stem.weight"], build_model("resnet20", seed=4).stem.weight)


def test_without_a_seed_the_weights_follow_torchs():
    torch.manual_seed(0)
    first, second = (build_model("small_cnn").classifier.weight for _ in range(2))
    torch.manual_seed(0)
    assert torch.equal(build_model("small_cnn").classifier.weight, first)
    assert not torch.equal(first, second)


@pytest.mark.parametrize("activation", ["reca", "rrelu"])
def test_a_network_exports(activation):
    network, x = small("resnet", activation).eval(), torch.randn(2, 2, 9, 8)
    torch.testing.assert_close(torch.export.export(network, (x,)).module()(x), network(x))


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"model": "resnet33"}, "did you mean resnet32"),
        ({"model": "resnet", "depth": 21}, "depth"),
        ({"model": "resnet20", "input_shape": (32, 32)}, "input_shape"),
        ({"model": "resnet20", "classes": 0}, "classes"),
        ({"model": "resnet20", "activation": "recca"}, "did you mean reca"),
    ],
)
def test_bad_arguments_are_named(arguments, named):
    with pytest.raises(InputError, match=named):
        build_model(**arguments)


@pytest.mark.parametrize("activation", ["reca", "rrelu"])
def test_a_networks_gradients_on_the_fast_path_are_those_of_float64(activation):
    def gradients(dtype):
        torch.manual_seed(0)
        network = build_model("resnet", activation=activation, depth=8).to(dtype)
        loss = F.cross_entropy(network(torch.randn(20, 3, 32, 32).to(dtype)), torch.arange(20) % 10)
        return torch.cat([g.flatten() for g in torch.autograd.grad(loss, [*network.parameters()])])

    exact = gradients(torch.float64)
    # The few inputs that rounding moves across an activation's kink set this limit.
    assert (gradients(torch.float32) - exact).norm() < 0.01 * exact.norm()
