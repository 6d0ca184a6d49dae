import pytest
import torch
from torch import nn

from reca_search import InputError, swap
from reca_search.activations import ReCA, parameter_groups, penalty
from reca_search.activations.registry import configure

X = torch.ones(2, 4)
OWN = """
import torch

class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.tensor(3.0))

    def forward(self, x):
        return self.scale * x.tanh()
"""


@pytest.fixture
def model(tmp_path):
    """A user's own activation, a ReCA that is used twice, and a frozen one."""
    (tmp_path / "own.py").write_text(OWN)
    swapped = swap(nn.Sequential(nn.Linear(4, 2), nn.ReLU()), f"{tmp_path}/own.py:Scaled", X)
    twice = ReCA(2, alpha=2, beta=1, delta=0)
    return nn.Sequential(swapped, twice, nn.Sequential(twice), ReCA(frozen=True))


def test_the_penalty_is_l2_times_the_squares_of_the_activations_trained_parameters(model):
    loss = penalty(model, 0.1)
    assert loss.item() == pytest.approx(0.1 * (3**2 + 2 * (2**2 + 1**2)))
    loss.backward()
    assert model[0][1].scale.grad.item() == pytest.approx(0.6)
    assert model[0][0].weight.grad is None
    assert penalty(nn.Linear(2, 2), 0.1) == 0


def test_the_groups_decay_the_weights_and_not_the_activations(model):
    weight = model[0][0].weight.detach().clone()
    optimizer = torch.optim.SGD(parameter_groups(model, 0.5), lr=1, weight_decay=0.9)
    (0 * model(X).sum()).backward()
    optimizer.step()
    torch.testing.assert_close(model[0][0].weight, weight / 2)
    assert (model[0][1].scale.item(), model[1].alpha.tolist()) == (3, [2, 2])


@pytest.mark.parametrize("function", [penalty, parameter_groups])
def test_a_negative_strength_is_refused(function):
    with pytest.raises(InputError, match="-1"):
        function(ReCA(), -1)


@pytest.mark.parametrize(
    ("activation", "settings"),
    [("reca", {"l2": 1e-3}), ("reca", {"L2": 1e-7}), (configure("prelu", l2=1e-3), {})],
)
def test_swap_refuses_an_l2_that_it_would_ignore(activation, settings):
    model = nn.Sequential(nn.ReLU())
    with pytest.raises(InputError, match=r"activations\.penalty\(.*activations\.parameter_groups"):
        swap(model, activation, X, **settings)
    assert swap(model, activation, X, l2=0)[0].shape == (4,)


def test_swap_refuses_a_learning_rate_that_it_would_ignore():
    with pytest.raises(InputError, match="belongs to an optimizer"):
        swap(nn.Sequential(nn.ReLU()), "reca", X, learning_rate=0.01)


def test_the_model_as_it_is_cannot_be_swapped_in():
    with pytest.raises(InputError, match="nothing to swap"):
        swap(nn.Sequential(nn.ReLU()), "original", X)
