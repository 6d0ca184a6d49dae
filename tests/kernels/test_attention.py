import pytest
import torch

from reca_search.kernels.attention import causal_attention


def by_definition(qkv, heads):
    q, k, v = qkv.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    future = torch.ones(q.shape[2], q.shape[2], dtype=torch.bool).triu(1)
    scores = (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(future, -torch.inf)
    return (scores.softmax(-1) @ v).transpose(1, 2).flatten(2)


@pytest.mark.parametrize(
    ("shape", "heads", "spread", "by_the_kernel"),
    [
        ((12, 64, 384), 4, 1, True),
        ((3, 256, 288), 2, 5, True),  # most weights round to zero
        ((60, 16, 144), 3, 1, True),
        ((12, 60, 384), 4, 1, False),
        ((12, 64, 360), 4, 1, False),
    ],
)
def test_it_agrees_with_the_definition_in_float64(shape, heads, spread, by_the_kernel):
    torch.manual_seed(0)
    qkv = (spread * torch.randn(shape)).requires_grad_()
    exact = qkv.detach().double().requires_grad_()
    found, expected = causal_attention(qkv, heads), by_definition(exact, heads)
    assert ("_Attention" in found.grad_fn.name()) == by_the_kernel
    upstream = torch.randn(found.shape[::-1]).permute(2, 1, 0)
    found.backward(upstream)
    expected.backward(upstream.double())
    for ours, true in ((found, expected), (qkv.grad, exact.grad)):
        assert (ours - true).abs().max() < 2e-5 * true.abs().max()


def test_no_output_depends_on_a_later_position_at_all():
    torch.manual_seed(0)
    qkv = torch.randn(12, 64, 384)
    changed = qkv.clone()
    changed[:, 37:] *= 1e20
    assert causal_attention(qkv, 4)[:, :37].equal(causal_attention(changed, 4)[:, :37])
