import itertools

import pytest
import torch

from reca_search.activations.registry import configure
from reca_search.errors import InputError
from reca_search.models.registry import ModelConfig
from reca_search.training import timing
from reca_search.training.footprint import footprint
from reca_search.training.step import Step
from reca_search.training.trainer import Trainer


def test_cost_counts_parameters_and_the_arithmetic_really_done(trial, digits):
    relu = footprint(trial("relu"), digits).cost
    products = 9 * (64 * 1 * 16 + 16 * 16 * 32 + 16 * 32 * 32 + 4 * 32 * 64) + 64 * 10
    assert relu.flops == 2 * products
    assert relu.parameters == relu.folded_parameters
    rrelu, crelu = (
        footprint(trial(configure(f, width="full")), digits).cost for f in ("rrelu", "crelu")
    )
    assert (rrelu.folded_parameters, rrelu.flops) == (crelu.parameters, crelu.flops)
    assert rrelu.parameters > 1.9 * rrelu.folded_parameters


def peak_bytes(work):
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    return max(itertools.accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())))


@pytest.mark.parametrize("activation", ["reca", "gelu", "rrelu", "own"])
def test_the_memory_estimate_is_near_a_real_steps_peak(trial, digits, own, activation):
    config = trial(f"{own}:Bent" if activation == "own" else activation, "resnet20", batch_size=128)
    estimate = footprint(config, digits)

    def first_step():
        trainer = Trainer(config, digits, "cpu")
        assert trainer.cost == estimate.cost
        trainer.step(
            torch.randn(128, *digits.dataset.shape), torch.zeros(128, dtype=torch.int64), 0.1
        )

    assert 0.8 < estimate.bytes / peak_bytes(first_step) < 1.5


def test_a_network_too_large_for_any_machine_is_measured_without_being_made(trial, digits):
    huge = trial(model=ModelConfig("densenet121", {"width": 64}))
    assert footprint(huge, digits).bytes > 500e9


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("for_colour", "3 channels"),
        ("with_two_outputs", r"gives \(2, 2\)"),
        ("with_softmax", "leave out its last softmax"),
    ],
)
def test_a_model_that_does_not_fit_the_data_is_refused(trial, digits, own, name, why):
    with pytest.raises(InputError, match=why):
        footprint(trial(model=f"{own}:{name}"), digits)


def test_an_epochs_time_is_that_of_its_training_and_scoring(trial, digits, monkeypatch):
    """On a clock that charges 3 ms for training on an image, and 1 ms for scoring one."""
    now, logits = [0.0], Step._outputs

    def charged(self, images):
        now[0] += len(images) * (0.003 if torch.is_grad_enabled() else 0.001)
        return logits(self, images)

    monkeypatch.setattr(Step, "_outputs", charged)
    monkeypatch.setattr(timing.time, "perf_counter", lambda: now[0])
    real = Trainer(trial(), digits, "cpu").run_epoch().seconds
    assert timing.seconds_per_epoch(trial(), digits, "cpu") == pytest.approx(real)
