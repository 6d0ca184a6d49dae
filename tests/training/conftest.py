from dataclasses import replace

import pytest
import torch

from reca_search.activations.registry import configure
from reca_search.models.registry import configure_model
from reca_search.tasks.images.data.config import DataConfig
from reca_search.tasks.images.data.prepare import prepare
from reca_search.tasks.images.task import ImageClassification
from reca_search.training.recipes import STANDARD
from reca_search.training.records import RunConfig

OWN = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.conv, self.drop, self.out = nn.Conv2d(1, 4, 3), nn.Dropout(), nn.LazyLinear(classes)
        self.unused = nn.Linear(1, 1)

    def forward(self, x):
        return self.out(self.drop(torch.relu(self.conv(x)).view(len(x), -1)))

class Bent(nn.Module):
    def __init__(self, shape, bend: float = 1.0):
        super().__init__()
        self.bend = nn.Parameter(torch.full(shape, bend))

    def forward(self, x):
        return x.relu() * self.bend

def for_colour():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU())

def with_softmax(classes):
    return nn.Sequential(nn.Flatten(), nn.ReLU(), nn.Linear(64, classes), nn.Softmax(1))

def with_two_outputs():
    return nn.Sequential(nn.Flatten(), nn.ReLU(), nn.Linear(64, 2))
"""


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def digits():
    return ImageClassification.of(prepare(DataConfig(dataset="digits", per_class=20)))


@pytest.fixture
def own(tmp_path):
    """A file with a user's own models and activation."""
    (tmp_path / "own.py").write_text(OWN)
    return tmp_path / "own.py"


@pytest.fixture(scope="session")
def trial():
    def trial(activation="reca", model="small_cnn", seed=0, final=False, **recipe):
        return RunConfig(
            configure(activation) if isinstance(activation, str) else activation,
            configure_model(model) if isinstance(model, str) else model,
            replace(STANDARD, **{"epochs": 3, "batch_size": 32, **recipe}),
            seed,
            final,
        )

    return trial
