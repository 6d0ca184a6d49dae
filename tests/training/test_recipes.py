import copy
from dataclasses import replace

import pytest
import torch

from reca_search.activations.registry import configure
from reca_search.training.recipes import LANGUAGE, find_recipe
from reca_search.training.trainer import Trainer


def test_the_rate_warms_up_and_then_follows_the_cosine():
    rates = [LANGUAGE.learning_rate_of(step, 0) for step in (0, 99, 100, 1050, 1999)]
    assert rates == pytest.approx([1e-3 / 101, 0.1 / 101, 1e-3, 5.5e-4, 1e-4], rel=1e-4)
    assert replace(LANGUAGE, steps=0, epochs=2).learning_rate_of(10, steps_per_pass=10) == 1e-3


@pytest.mark.parametrize(
    ("recipe", "model", "optimizer", "expected"),
    [
        ("standard", "resnet20", "adamw", (1e-3, 0.1)),
        ("standard", "resnet20", "adam", (1e-3, 5e-4)),
        ("paper", "resnet20", "adamw", (1e-3, 0)),
        ("standard", "gpt", "adam", (1e-3, 0)),
        ("standard", "gpt", "sgd", (0.05, 0)),
    ],
)
def test_another_optimizer_brings_its_own_rate_and_decay(recipe, model, optimizer, expected):
    found = find_recipe(recipe, model, optimizer)
    assert (found.learning_rate, found.weight_decay) == expected


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_clipped_and_smoothed_steps_are_those_of_plain_torch(trial, digits, optimizer):
    decay = 0.5 if optimizer == "adamw" else 0.0
    settings = {"weight_decay": decay, "gradient_clip": 0.1, "label_smoothing": 0.2}
    trainer = Trainer(
        trial(configure("parametric_swish", granularity="neuron"), optimizer=optimizer, **settings),
        digits,
        "cpu",
    )
    model = copy.deepcopy(trainer.step.model).train()
    groups = [
        {
            "params": [
                p
                for n, p in model.named_parameters()
                if (p.dim() > 1 and "beta" not in n) == decayed
            ],
            "weight_decay": decay * decayed,
        }
        for decayed in (True, False)
    ]
    plain = (
        torch.optim.AdamW(groups, 0.02, (0.9, 0.99))
        if optimizer == "adamw"
        else torch.optim.SGD(groups, 0.02, 0.9)
    )
    for images, labels in trainer.training.training(64, 0, 1, False):
        plain.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images), labels, label_smoothing=0.2)
        loss.backward()
        assert torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1) > 0.1
        plain.step()
        assert float(trainer.step(images, labels, 0.02)) == pytest.approx(loss.item(), rel=1e-4)
    for ours, expected in zip(trainer.step.model.parameters(), model.parameters(), strict=True):
        assert (ours - expected).abs().mean() < 2e-5


def test_a_budget_in_steps_may_span_several_passes_over_images(trial, digits):
    trainer, modes = Trainer(trial("relu", steps=14, epochs=1, batch_size=64), digits, "cpu"), []
    trainer.step.model.register_forward_pre_hook(lambda model, _: modes.append(model.training))
    trainer.run_epoch()
    assert sum(modes) == 14 > 2 * trainer.training.steps(64)
