import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from reca_search import InputError, swap
from reca_search.activations import set_blend


class Mixed(nn.Module):
    """A reused module, one with a parameter, a function with an argument, and a call in place."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(6, 6) for _ in range(5))
        self.relu, self.prelu = nn.ReLU(inplace=True), nn.PReLU(6, init=0.4)

    def forward(self, x):
        first, second, third, fourth, last = self.layers
        x = self.relu(second(self.relu(first(x))))
        x = F.leaky_relu(fourth(self.prelu(third(x))), negative_slope=0.3)
        x = last(x)
        x.relu_()
        return x


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(16, 6)


def test_it_starts_as_the_original_and_ends_as_the_new_activation(x):
    model = Mixed().eval()
    blended = pickle.loads(pickle.dumps(swap(model, "elu", x, blend=True)))
    assert blended(x).equal(model(x))
    set_blend(blended, 1)
    assert blended(x).equal(swap(model, "elu", x)(x))
    assert not blended(x).allclose(model(x), atol=0.01)


def test_the_share_weighs_the_two_and_is_saved_with_the_weights(x):
    model = nn.Sequential(nn.Linear(6, 6), nn.ReLU(inplace=True))
    blended, loaded = (swap(model, "tanh", x, blend=True).eval() for _ in range(2))
    set_blend(blended, 0.25)
    loaded.load_state_dict(blended.state_dict())
    z = model[0](x)
    torch.testing.assert_close(loaded(x), 0.75 * z.relu() + 0.25 * z.tanh())


def test_a_loop_that_never_moves_the_blend_is_stopped(x):
    blended = swap(Mixed(), "reca", x, blend=True)
    with pytest.raises(InputError, match="set_blend"):
        blended(x)
    with pytest.raises(InputError, match="share: 2 is not allowed"):
        set_blend(blended, 2)
    set_blend(blended, 0.5)
    blended(x).sum().backward()
    assert blended.prelu.activation.alpha.grad.any()


def test_a_function_whose_arguments_are_trained_is_refused(x):
    class Functional(nn.Linear):
        def forward(self, x):
            return F.prelu(super().forward(x), self.bias)

    with pytest.raises(InputError, match=r"prelu .* cannot be blended"):
        swap(Functional(6, 6), "relu", x, blend=True)


def test_a_users_activation_keeps_its_own_argument_of_that_name(x):
    def scaled(x, blend=1.0):
        return blend * x

    model = nn.Sequential(nn.Linear(6, 6), nn.ReLU())
    assert swap(model, scaled, x, blend=0.5)(x).equal(0.5 * model[0](x))
