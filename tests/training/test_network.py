"""What a user's model is given in a run: channels-last and the CPU's kernels."""

import pytest
import torch

from reca_search.training.network import build_network

pytestmark = pytest.mark.filterwarnings("error:training without")

MODELS = """
from torch import nn

class Plain(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.conv, self.norm, self.act = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ELU()
        self.out = nn.Linear(144, classes)

    def forward(self, x):
        self.normalised = self.norm(self.conv(x)) if x.requires_grad else None
        return self.out(self.flat(self.act(self.norm(self.conv(x)))))

    def flat(self, x):
        return x.flatten(1)

class ViewInTraining(Plain):
    def flat(self, x):
        return x.view(len(x), -1) if self.training else x.flatten(1)

class Strided(Plain):
    def flat(self, x):
        return x.as_strided((len(x), 144), (144, 1))
"""


@pytest.fixture
def models(tmp_path):
    (tmp_path / "layouts.py").write_text(MODELS)
    return tmp_path / "layouts.py"


@pytest.mark.parametrize("activation", ["original", "relu", "reca", "gelu", "{own}:Bent"])
def test_every_contender_gets_the_kernels(activation, trial, digits, own, models):
    network = build_network(trial(activation.format(own=own), f"{models}:Plain"), digits)
    images = torch.randn(8, 1, 8, 8).to(memory_format=network.memory_format)
    network.model.train()(images.requires_grad_())
    assert network.memory_format == torch.channels_last
    assert network.model.normalised.grad_fn.name() == "_FusedBackward"


@pytest.mark.parametrize("name", ["ViewInTraining", "Strided"])
def test_a_model_that_needs_torchs_usual_layout_keeps_it(name, trial, digits, models):
    network = build_network(trial("original", f"{models}:{name}"), digits)
    assert network.memory_format == torch.contiguous_format
    assert network.model.train()(torch.randn(8, 1, 8, 8)).shape == (8, 10)
