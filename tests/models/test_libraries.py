import sys

import pytest
import torch
import torchvision

from reca_search import InputError
from reca_search.activations.factory import activations_in
from reca_search.models import build_model
from reca_search.models.libraries.registry import find_network
from reca_search.models.registry import configure_model
from tests.pretrained import Caches

SHAPE = (3, 32, 32)


@pytest.fixture
def caches(tmp_path, monkeypatch):
    return Caches(tmp_path, monkeypatch)


def test_a_name_is_spelled_as_its_library_does_and_differs_between_libraries():
    key = configure_model("torchvision:ResNet-18").name
    assert str(key) == "torchvision:resnet18"
    assert key == configure_model("torchvision:resnet18").name
    assert key != configure_model("timm:resnet18").name


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("torchvision:resnet81", "resnet18"),
        ("timm:resnet18.a1_in1", "resnet18.a1_in1k"),
        ("torchvision:resnet50.imagenet_v2", "resnet50.IMAGENET1K_V2"),
        ("resnet18", "torchvision:NAME"),
    ],
)
def test_a_misspelt_name_gets_a_suggestion(name, meant):
    with pytest.raises(InputError, match=meant):
        configure_model(name)


def test_a_missing_timm_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    find_network.cache_clear()
    with pytest.raises(InputError, match="pip install timm"):
        configure_model("timm:resnet18")


def test_its_activations_are_swapped():
    network = build_model("timm:test_vit", 7, SHAPE, "reca")
    assert len(activations_in(network, "reca")) == len(network.blocks)
    assert network(torch.zeros(2, *SHAPE)).shape == (2, 7)


@pytest.mark.parametrize(
    ("model", "head"),
    [("timm:test_resnet.r160_in1k", "fc"), ("torchvision:squeezenet1_1", "classifier.1")],
)
def test_a_pretrained_one_has_its_weights_and_a_head_for_each_seed(caches, model, head):
    """With as many classes as the old head, which must go all the same."""
    published = caches.publish(model).state_dict()
    first, second = (
        build_model(model, 1000, SHAPE, "original", seed=seed, pretrained=True).state_dict()
        for seed in (1, 2)
    )
    changed = {name for name, value in published.items() if not value.equal(first[name])}
    assert {name.rpartition(".")[0] for name in changed} == {head}
    assert not first[f"{head}.weight"].equal(second[f"{head}.weight"])


def test_googlenet_computes_the_features_that_torchvision_does(caches):
    """Asked for its weights, torchvision builds it in another way than it does without."""
    caches.publish("torchvision:googlenet", init_weights=False)
    theirs = torchvision.models.googlenet(weights="DEFAULT").eval()
    ours = find_network(configure_model("torchvision:googlenet").name)
    ours = ours.build(3, SHAPE, theirs.state_dict()).eval()
    images = torch.randn(2, *SHAPE)
    assert ours._transform_input(images).equal(theirs._transform_input(images))
    assert ours.train()(images).shape == (2, 3)


def test_weights_that_cannot_be_had_are_an_error(caches):
    with pytest.raises(InputError, match="cannot get the weights of torchvision:squeezenet1_1"):
        build_model("torchvision:squeezenet1_1", 3, SHAPE, pretrained=True)
