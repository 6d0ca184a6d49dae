"""The check of a faster step lets rounding pass, and nothing else."""

import pytest

from reca_search.activations.registry import configure
from reca_search.kernels.launch import without_kernels
from reca_search.models.sites import Site
from reca_search.training.cuda.agreement import Agreement
from reca_search.training.trainer import Trainer


@pytest.fixture(autouse=True)
def as_on_a_gpu():
    with without_kernels():
        yield


def checked(config, task):
    run = Trainer(config, task, "cpu")
    start = {name: tensor.clone() for name, tensor in run.step.state().items()}
    agreement = Agreement(run.step, start, next(run.training.training(16, 0, 0, augment=False)))
    assert agreement.can_tell
    return run.step, agreement


@pytest.mark.parametrize(
    ("model", "precision", "optimizer"),
    [
        ("resnet56", "bfloat16", "nesterov"),
        ("small_cnn", "bfloat16", "adam"),
        ("small_cnn", "float16", "sgd"),
        ("small_cnn", "float32", "adam"),
    ],
)
def test_other_rounding_passes_and_a_smaller_update_does_not(
    trial, digits, monkeypatch, model, precision, optimizer
):
    activation = configure("reca", alpha=0.33, beta=1, delta=1)
    config = trial(activation, model, precision=precision, optimizer=optimizer)
    step, agreement = checked(config, digits)
    assert agreement.differences(lambda x, y, rate: step(x, y, 0.3 * rate), step.predict)

    # Compiled code does not round between the norm, the sum and the activation.
    apart = Site.forward
    monkeypatch.setattr(Site, "forward", lambda site, x, *more: apart(site, x.float(), *more))
    assert agreement.differences(step, step.predict) == []


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_a_fault_in_the_activations_own_adam_alone_is_found(trial, digits, precision):
    config = trial(configure("reca", learning_rate=0.01), precision=precision)
    step, agreement = checked(config, digits)
    hooks = [p.register_hook(lambda gradient: 0.3 * gradient) for p in step.groups[1]]
    assert "exp_avg of the activations" in agreement.differences(step, step.predict)
    for hook in hooks:
        hook.remove()
    step._own_factor.zero_()  # as if a graph had kept the rate at which it was captured
    assert agreement.differences(step, step.predict) == ["update of the activations"]
