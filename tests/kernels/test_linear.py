import pytest
import torch

from reca_search.kernels import linear

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture(autouse=True)
def onednn(monkeypatch):
    monkeypatch.setattr(linear, "ONEDNN_IS_FASTER", True)


@pytest.mark.parametrize("rows", [(300,), (5, 60), (3, 10, 10)])
@pytest.mark.parametrize(("inputs", "outputs"), [(100, 170), (170, 100)])
@pytest.mark.parametrize("strided", [False, True])
def test_onednn_equals_torch_in_outputs_and_two_derivatives(rows, inputs, outputs, strided):
    torch.manual_seed(0)
    shapes = [(*rows, inputs), (outputs, inputs), (outputs,)]
    tensors = [torch.randn(*shape, 1 + strided) for shape in shapes]

    def results(dtype):
        given = [tensor.to(dtype)[..., 0].detach().requires_grad_() for tensor in tensors]
        y = linear.linear(*given)
        assert (y.grad_fn.name() == "_LinearBackward") == (dtype == torch.float32)
        first = torch.autograd.grad(y.sin_().sum(), given, create_graph=True)
        return y, *first, *torch.autograd.grad(sum(g.square().sum() for g in first), given)

    for found, wanted in zip(results(torch.float32), results(torch.float64), strict=True):
        assert found.dist(wanted) < 1e-4 * wanted.norm()


def test_small_products_and_autocast_stay_with_torch():
    x, weight = torch.ones(256, 256), torch.ones(256, 256)
    assert linear.fast_linear(x[:4], weight, None) is None
    assert linear.fast_linear(x[:4], weight, None, repeats=64).tolist() == [[256] * 256] * 4
    with torch.autocast("cpu"):
        assert linear.linear(x, weight).dtype == torch.bfloat16
