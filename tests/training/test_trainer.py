import gc
import math
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch

from reca_search.activations.registry import configure
from reca_search.errors import InputError
from reca_search.models.registry import ModelConfig
from reca_search.tasks.images.data.config import DataConfig
from reca_search.tasks.images.data.prepare import prepare
from reca_search.tasks.images.task import ImageClassification
from reca_search.training import learned
from reca_search.training.records import Diverged
from reca_search.training.step import Step
from reca_search.training.trainer import Trainer


def finished(config, dataset, checkpoint=None):
    trainer = Trainer(config, dataset, "cpu", checkpoint)
    while len(trainer.history) < config.recipe.epochs:
        trainer.run_epoch()
    return trainer


def untimed(trainer):
    return [replace(epoch, seconds=0) for epoch in trainer.history]


@pytest.mark.parametrize(
    ("activation", "recipe"),
    [
        ("reca", {}),
        ("rrelu", {"optimizer": "sgd"}),
        ("reca", {"optimizer": "adam", "learning_rate": 0.01}),
    ],
)
def test_it_learns_the_digits(trial, activation, recipe):
    config = trial(activation, augment=False, **recipe)
    score = (
        finished(config, ImageClassification.of(prepare(DataConfig(dataset="digits"))))
        .history[-1]
        .score
    )
    assert 0.95 < score["top1"] <= score["top5"] <= 1


@pytest.mark.parametrize("half", ["bfloat16", "float16"])
def test_half_precision_is_close_to_float32_but_not_the_same(trial, digits, half):
    low, full = (
        finished(trial(epochs=1, precision=precision), digits).history[0].train_loss
        for precision in (half, "auto")
    )
    assert 0 < abs(low - full) < 0.05


@pytest.mark.parametrize("case", ["reca", "own rate", "adam", "dropout", "own"])
def test_a_resumed_run_equals_an_uninterrupted_one_bit_for_bit(trial, digits, own, case):
    config = {
        "reca": trial(),
        "own rate": trial(configure("reca", learning_rate=0.01)),
        "adam": trial("rrelu", optimizer="adam", learning_rate=0.01),
        "dropout": trial("prelu", ModelConfig("mobilenet_v3_small", {"width": 0.1})),
        "own": trial(f"{own}:Bent", f"{own}:Net"),
    }[case]
    interrupted = Trainer(config, digits, "cpu")
    interrupted.run_epoch()
    interrupted.learned()
    torch.manual_seed(123)
    resumed, whole = finished(config, digits, interrupted.checkpoint()), finished(config, digits)
    assert resumed.weights() == whole.weights()
    assert untimed(resumed) == untimed(whole)
    assert learned.to_bytes(resumed.learned()) == learned.to_bytes(whole.learned())


def test_the_seed_alone_decides_a_run_and_torchs_own_is_left_alone(trial, digits):
    state = torch.get_rng_state()
    first, other, again = (finished(trial(seed=s, epochs=1), digits).weights() for s in (1, 2, 1))
    assert first == again != other
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("kept", [0, 5, 100, -1])
def test_a_cut_off_checkpoint_is_refused(trial, digits, kept):
    checkpoint = Trainer(trial(), digits, "cpu").checkpoint()
    with pytest.raises(InputError, match="cut off"):
        Trainer(trial(), digits, "cpu", checkpoint[:kept])


def test_another_networks_checkpoint_is_refused(trial, digits):
    with pytest.raises(InputError, match="another network"):
        Trainer(trial(), digits, "cpu", Trainer(trial("relu"), digits, "cpu").checkpoint())


def test_a_final_run_trains_on_both_parts_and_is_tested_once(trial, digits):
    trainer = finished(trial(final=True), digits)
    assert [epoch.score is None for epoch in trainer.history] == [True, True, False]
    assert len(trainer.training) == digits.summary.train_size + digits.summary.validation_size
    assert len(trainer.scoring) == digits.summary.test_size


@pytest.fixture
def rates(monkeypatch):
    """The learning rate in the optimizer at each step that is taken."""
    seen, update = [], Step.update

    def recording(self, *arguments):
        seen.append(self.learning_rate.item())
        return update(self, *arguments)

    monkeypatch.setattr(Step, "update", recording)
    return seen


def test_the_learning_rate_follows_the_cosine_at_every_step(trial, digits, rates):
    trainer = finished(trial(final_learning_rate=0.01), digits)
    cosine = [0.01 + 0.045 * (1 + math.cos(math.pi * i / len(rates))) for i in range(len(rates))]
    assert rates == pytest.approx(cosine)
    assert [e.learning_rate for e in trainer.history] == pytest.approx(cosine[:: len(rates) // 3])


def test_a_hopeless_run_stops_at_its_first_step(trial, digits, rates):
    trainer = Trainer(trial(configure("reca", alpha=2), "resnet32"), digits, "cpu")
    with pytest.raises(Diverged, match="in epoch 1"):
        trainer.run_epoch()
    assert (len(rates), trainer.history) == (1, [])


@pytest.mark.parametrize("family", ["reca", "relu", "rrelu"])
def test_a_diverging_learning_rate_is_noticed(trial, digits, family):
    with pytest.raises(Diverged):
        finished(trial(family, learning_rate=1e30), digits)


def test_a_large_first_loss_may_recover(trial, digits):
    config = trial(configure("reca", alpha=0.7), "resnet32", learning_rate=1e-4)
    first, _, last = finished(config, digits).history
    assert first.train_loss > 20
    assert last.train_loss < first.train_loss / 2


@pytest.mark.parametrize("family", ["reca", "prelu", "own"])
def test_activation_parameters_get_their_own_l2_and_nothing_else(trial, digits, own, family):
    name = f"{own}:Bent" if family == "own" else family
    config = trial(configure(name, l2=0.01), optimizer="sgd", weight_decay=0.3)
    step = Trainer(config, digits, "cpu").step
    before = {name: p.detach().clone() for name, p in step.trained.items()}
    step.model.register_forward_hook(lambda _, __, logits: 0 * logits)  # so the loss has no say
    step(torch.randn(4, *digits.dataset.shape), torch.arange(4), learning_rate=1)
    for name, parameter in step.trained.items():
        decay = 2 * 0.01 if ".activation." in name else 0.3
        torch.testing.assert_close(parameter.detach(), before[name] * (1 - decay))


@pytest.mark.parametrize("granularity", ["layer", "neuron"])
def test_a_familys_own_rate_is_an_adams_on_the_weights_schedule(trial, digits, granularity):
    def moves(**own):
        config = trial(configure("reca", granularity=granularity, **own), learning_rate=0.2)
        step = Trainer(config, digits, "cpu").step
        before = [[p.detach().clone() for p in group] for group in step.groups]
        step(*next(digits.batches("train", "cpu").training(32, 0, 0, False)), learning_rate=0.1)
        return [
            torch.cat([(p.detach() - old).flatten() for p, old in zip(*pair, strict=True)])
            for pair in zip(step.groups, before, strict=True)
        ]

    (weights, own), (shared_weights, _) = moves(learning_rate=0.004), moves()
    # Adam's first step is its rate, whatever the gradient, and the schedule is at one half.
    assert own.abs().median().item() == pytest.approx(0.002, rel=0.02)
    assert torch.equal(weights, shared_weights)


def test_learned_sites_hold_the_parameters_their_paths_and_the_function(trial, digits):
    trainer = finished(trial(configure("reca", beta=0, placement="late")), digits)
    sites = trainer.learned()
    assert [site.name for site in sites] == ["features.5.activation", "features.7.activation"]
    for site in sites:
        module, beta = trainer.step.model.get_submodule(site.name), site.parameters["beta"]
        assert beta.values.tolist() == module.beta.tolist()
        assert beta.values.min() == beta.bound == 0 < beta.values.max()
        assert beta.path.shape == (4, 3)
        assert beta.path[0].tolist() == [0, 0, 0]
        assert beta.path[-1] == pytest.approx(np.quantile(beta.values, learned.QUANTILES))
        assert site.share.sum() == pytest.approx(1)
        at_top = module(torch.full((1, len(beta.values)), site.inputs[-1])).detach().numpy()
        assert site.outputs[-1, 1] == pytest.approx(np.median(at_top), rel=1e-4)
        assert not site.outputs[site.inputs < 0].any()


def test_a_widening_site_is_drawn_as_its_first_output(trial, digits):
    site = Trainer(trial("rrelu"), digits, "cpu").learned()[0]
    assert site.parameters == {}
    assert site.outputs.T.tolist() == [site.inputs.clip(0).tolist()] * 3


def test_a_users_parameters_are_reported_per_channel(trial, digits, own):
    (site,) = Trainer(trial(f"{own}:Bent", f"{own}:Net"), digits, "cpu").learned()
    assert site.parameters["bend"].values.shape == (4,)


def test_a_dozen_trials_in_one_process_stay_fused_and_leave_nothing_behind(trial, digits):
    left = []
    for index in range(12):
        granularity = ("layer", "channel", "neuron")[index % 3]
        config = trial(configure("reca", beta=index / 10, granularity=granularity), epochs=1)
        trainer = finished(config, digits)
        trainer.learned()
        features = trainer.step.model.train().features[:2](torch.randn(2, 1, 8, 8))
        assert features.grad_fn.name() == "_FusedBackward"
        assert features.grad_fn.formula.floors, "the activation is outside the fused pass"
        left += map(weakref.ref, trainer.step.model.modules())
    del trainer, features
    gc.collect()
    assert not any(module() for module in left)
