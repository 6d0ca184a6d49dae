import pytest
import torch
import torch.nn.functional as F
from torch import nn

from reca_search.errors import InputError
from reca_search.models.swap.replace import swap
from tests.models.swap.networks import net, recas, widths

# Every axis is 4 long, so that only a tensor's history can tell them apart.
IMAGES = torch.randn(4, 4, 4, 4, generator=torch.Generator().manual_seed(0))
MASK = torch.eye(4)


def model_with(before):
    return net(
        lambda self, x: F.relu(before(self, x)),
        conv=nn.Conv2d(4, 4, 1),
        wide=nn.Conv2d(4, 16, 1),
        one=nn.Conv2d(4, 1, 1),
        linear=nn.Linear(4, 4),
        weight=nn.Parameter(torch.randn(4, 4)),
        embed=nn.Embedding(2, 4),
        lstm=nn.LSTM(4, 4),
        gru=nn.GRU(4, 4),
        attention=nn.MultiheadAttention(4, 2, batch_first=True),
    )


@pytest.mark.parametrize(
    ("before", "axis"),
    [
        (lambda m, x: m.conv(x), 1),
        (lambda m, x: m.linear(x), -1),
        (lambda m, x: m.conv(x).flatten(2).mT, -1),
        (lambda m, x: m.conv(x).permute(0, 2, 1, 3).contiguous(), 2),
        (lambda m, x: m.linear(x).movedim(-1, 1), 1),
        (lambda m, x: m.linear(x).flatten(1, 2).transpose_(1, 2).reshape(4, 4, 4, 4), 1),
        (lambda m, x: torch.addmm(m.weight[0], x.view(-1, 4), m.weight).view(x.shape), -1),
        (lambda m, x: m.weight.T @ x, 2),
        (lambda m, x: torch.einsum("nchw,cd->ndhw", x, m.weight * 2), 1),
        (lambda m, x: MASK @ m.linear(x), -1),
        (lambda m, x: m.conv(x) @ MASK, 1),
        (lambda m, x: x @ MASK, -1),
        (lambda m, x: m.embed((x[0] > 0).long()), -1),
        (lambda m, x: m.lstm(x[0])[0], -1),
        (lambda m, x: m.gru(x[0])[0].mT, 1),
        (lambda m, x: m.attention(x[0], x[0], x[0])[0], -1),
        (lambda m, x: F.layer_norm(x, [4]), -1),
        (lambda m, x: F.layer_norm(m.conv(x), [4, 4, 4]), 1),
        (lambda m, x: F.layer_norm(m.conv(x).movedim(1, -1), [4]).movedim(-1, 1), 1),
        (lambda m, x: F.group_norm(x, 2), 1),
        (lambda m, x: F.instance_norm(x), 1),
        (lambda m, x: F.normalize(m.conv(x).view(4, 2, -1), dim=2).view(x.shape), 1),
        (lambda m, x: x + F.dropout(m.linear(x)), -1),
        (lambda m, x: (m.linear(x), m.conv(x))[0], -1),
        (lambda m, x: m.linear(x) * m.one(x).sigmoid(), -1),
        (lambda m, x: F.interpolate(F.max_pool2d(m.conv(x), 2), 4), 1),
        (lambda m, x: F.pixel_shuffle(m.wide(x), 2), 1),
        (lambda m, x: torch.cat([x, m.conv(x)], 1), 1),
        (lambda m, x: torch.cat([m.one(x), m.one(x)], 1), 1),
        (lambda m, x: m.wide(x).chunk(4, 1)[1], 1),
        (lambda m, x: torch.stack([m.conv(x), m.conv(x)], 1), 2),
        (lambda m, x: m.conv(x).mean(2), 1),
        (lambda m, x: m.linear(x).max(1).values, -1),
        (lambda m, x: m.linear(x)[:, torch.tensor([[0, 1], [2, 3]])], -1),
        (lambda m, x: m.one(x), 1),
        (lambda m, x: x.flatten(1), -1),
    ],
)
def test_the_channel_axis_follows_the_tensors_history(before, axis):
    (module,) = recas(swap(model_with(before), "reca", IMAGES))
    assert module.channel_dim == axis


@pytest.mark.parametrize(
    "before",
    [
        lambda m, x: x,
        lambda m, x: m.conv(x).mean(1),
        lambda m, x: m.conv(x) + m.linear(x),
        lambda m, x: m.linear(x) @ m.linear(x).mT,
    ],
)
def test_an_unknown_axis_is_an_error_only_where_parameters_need_it(before):
    model = model_with(before)
    with pytest.raises(InputError, match=r"relu in the model .*\(4, 4, 4.*Set channel_dim"):
        swap(model, "reca", IMAGES)
    assert widths(swap(model, "reca", IMAGES, channel_dim=2)) == [4]
    assert widths(swap(model, "reca", IMAGES, granularity="layer")) == [1]
    torch.testing.assert_close(swap(model, "gelu", IMAGES)(IMAGES), F.gelu(before(model, IMAGES)))


def test_the_history_is_followed_in_inference_mode_too():
    model = model_with(lambda m, x: m.linear(m.conv(x)).reshape(4, 16, 4))
    with torch.inference_mode():
        assert widths(swap(model, "reca", IMAGES)) == [4]


def test_a_given_axis_holds_for_every_site():
    model = nn.Sequential(nn.Conv1d(2, 3, 1), nn.ReLU(), nn.Linear(4, 5), nn.GELU())
    x = torch.randn(1, 2, 4)
    assert widths(swap(model, "reca", x)) == [3, 5]
    assert widths(swap(model, "reca", x, channel_dim=-1)) == [4, 5]
    assert widths(swap(model, "reca", x, 1)) == [3, 3]
    assert widths(swap(model, "reca", x, granularity="neuron")) == [12, 15]
