import pytest
import torch

from reca_search.activations.registry import configure
from reca_search.training.loss_scale import INITIAL_SCALE
from reca_search.training.recipes import auto_precision
from reca_search.training.records import Diverged
from reca_search.training.trainer import Trainer


@pytest.mark.parametrize(
    ("capability", "precision"),
    [(None, "float32"), ((6, 1), "float32"), ((7, 5), "float16"), ((8, 0), "bfloat16")],
)
def test_auto_is_what_the_cards_tensor_cores_take(capability, precision):
    assert auto_precision(capability) == precision


@pytest.fixture
def run(trial, digits):
    config = trial(configure("reca", learning_rate=0.01), precision="float16", batch_size=8)
    return Trainer(config, digits, "cpu")


def first_batch(run):
    return next(run.training.training(8, 0, 0, augment=False))


def test_float16_keeps_gradients_that_it_cannot_hold_unscaled(trial, digits):
    def gradient(precision):
        run = Trainer(trial(precision=precision, weight_decay=0), digits, "cpu")
        loss = run.step._loss
        run.step._loss = lambda *given: 1e-6 * loss(*given)
        run.step(*first_batch(run), 0.1)
        return run.step.groups[0][0].grad

    exact = gradient("float32")
    assert (gradient("float16") - exact).norm() < 0.1 * exact.norm()


def test_an_overflow_halves_the_scale_and_both_optimizers_skip_the_step(run):
    before = {name: tensor.clone() for name, tensor in run.step.state().items()}
    hook = run.step.groups[0][0].register_hook(lambda gradient: gradient / 0)
    assert run.step(*first_batch(run), 0.1).isfinite()
    changed = {name for name, now in run.step.state().items() if not now.equal(before[name])}
    assert {name for name in changed if ".norm." not in name} == {"loss_scale"}

    hook.remove()
    run.run_epoch()
    resumed = Trainer(run.config, run.task, "cpu", run.checkpoint())
    assert resumed.step.state()["loss_scale"] == INITIAL_SCALE / 2
    assert resumed.run_epoch().train_loss == run.run_epoch().train_loss
    assert resumed.weights() == run.weights()


def test_a_run_whose_gradients_are_never_finite_diverges_in_float16_too(run):
    run.step.groups[1][0].register_hook(lambda gradient: gradient * torch.nan)
    with pytest.raises(Diverged):
        run.run_epoch()


def test_cudnn_tunes_every_convolution_from_the_first_and_keeps_float32_exact(run):
    cudnn, seen = torch.backends.cudnn, []

    def record(*_):
        seen.append((cudnn.benchmark, cudnn.conv.fp32_precision == "tf32"))

    run.step.model.register_forward_hook(record)
    run.step.groups[0][0].register_hook(record)
    run.step.predict(first_batch(run)[0])
    run.step(*first_batch(run), 0.1)
    record()
    assert seen == [(True, False)] * 3 + [(False, True)]
