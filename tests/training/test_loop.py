"""A user's generator, run in this process."""

import random
import sys
import textwrap
from contextlib import closing
from dataclasses import replace

import pytest
import torch

from reca_search import InputError
from reca_search.config.reading import read_study
from reca_search.config.space import contenders
from reca_search.config.writing import to_yaml
from reca_search.tasks.loop import OwnLoop
from reca_search.training.loop.trainer import LoopTrainer
from reca_search.training.records import Diverged

LOOP = """
import copy, random, numpy, torch
from torch import nn
X = torch.linspace(-2, 2, 64)[:, None]
def train(run, hidden=8):
    model = nn.Sequential(nn.Linear(1, hidden), nn.ReLU(), nn.Dropout(0.1), nn.Linear(hidden, 1))
    model = run.swap(model, X)
    optimizer = torch.optim.Adam(run.parameter_groups(model), run.learning_rate)
    for epoch in range(run.epochs):
        for _ in range(3):
            optimizer.zero_grad()
            loss = (model(X + 0.01 * random.random() * numpy.random.rand()) - X**2).square().mean()
            loss.backward()
            optimizer.step()
        yield loss
"""


@pytest.fixture
def study(tmp_path):
    def study(*edits, **keys):
        source = LOOP
        for old, new in edits:
            assert old in source
            source = source.replace(old, new)
        (tmp_path / "loop.py").write_text(source)
        (tmp_path / "loop.yaml").write_text(
            textwrap.dedent("""
            task: loop.py:train
            metric: {name: mse, direction: minimize}
            training: {epochs: 3, learning_rate: 0.02}
            """)
        )
        return read_study(tmp_path / "loop.yaml", keys)

    return study


def trained(study, checkpoint=None, epochs=3, contender=-1, **config):
    config = replace(contenders(study)[contender].draw(), **config)
    task = OwnLoop.prepare(study.data, print)
    with closing(LoopTrainer(config, task, "cpu", checkpoint)) as trainer:
        while len(trainer.history) < epochs:
            trainer.run_epoch()
        trainer.saved, trainer.sites = trainer.checkpoint(), trainer.learned()
    return trainer


def scores(trainer):
    return [epoch.score for epoch in trainer.history]


def test_the_seed_alone_decides_a_run_and_the_process_is_left_as_it_was(study):
    loud = study(("    for epoch", "    torch.set_default_dtype(torch.float64)\n    for epoch"))
    before = random.getstate(), torch.get_rng_state().tolist()
    first, again, other = (scores(trained(loud, seed=seed)) for seed in (1, 1, 2))
    assert first == again != other
    assert first[2]["mse"] < first[0]["mse"]
    assert (random.getstate(), torch.get_rng_state().tolist()) == before
    assert torch.get_default_dtype() == torch.float32


def test_contenders_share_each_seeds_weights_and_random_numbers(study):
    like_relu = study(space={"reca": {"beta": 0, "delta": 0, "frozen": True}})
    original, reca = (trained(like_relu, contender=index) for index in (0, 1))
    assert original.facts == reca.facts
    assert scores(reca)[2] == pytest.approx(scores(original)[2])


def test_with_a_checkpoint_it_resumes_exactly_and_without_one_saves_nothing(study):
    resuming = study(("range(run.epochs)", "range(run.resume(model, optimizer), run.epochs)"))
    whole, resumed = trained(resuming), trained(resuming, trained(resuming, epochs=1).saved)
    assert scores(resumed) == scores(whole)
    paths = [each.sites[0].parameters["beta"].path.tolist() for each in (whole, resumed)]
    assert (paths[0], len(paths[0])) == (paths[1], 4)
    assert trained(study()).saved is None
    with pytest.raises(InputError, match="checkpoint cannot be read"):
        trained(resuming, whole.saved[:-99])


def test_a_final_run_keeps_only_its_last_scores_and_says_whether_they_are_of_test_data(study):
    yields = ("yield loss", 'yield {"mse": 7 if run.final else loss, "train_loss": 1, "x": 1e999}')
    final = trained(study(yields), final=True)
    assert scores(final) == [None, None, {"mse": 7, "train_loss": 1}]
    assert final.history[0].train_loss == 1
    assert (final.facts.reads_final, trained(study(), final=True).facts.reads_final) == (
        True,
        False,
    )


def test_what_was_learned_comes_from_the_copies_that_really_trained(study):
    cloned = study(
        ("nn.ReLU()", "run.activation(hidden)"), ("run.swap(model, X)", "copy.deepcopy(model)")
    )
    trainer = trained(cloned)
    ((site,), cost) = trainer.sites, trainer.cost
    assert (site.parameters["alpha"].values.shape, cost.parameters) == ((8,), 25 + 3 * 8)
    assert abs(site.parameters["alpha"].values - 0.5).max() > 0.005


def test_a_familys_rate_follows_a_schedule_that_writes_one_rate_into_every_group(study):
    halving = (
        "    for epoch in range(run.epochs):\n",
        "    for epoch in range(run.epochs):\n        for group in optimizer.param_groups:\n"
        "            group['lr'] = run.learning_rate / 2\n",
    )
    rate = ("yield loss", "yield optimizer.param_groups[1]['lr']")
    own = {"space.reca.learning_rate": 0.004}
    assert scores(trained(study(halving, rate, **own)))[0] == {"mse": pytest.approx(0.002)}


def test_a_familys_rate_is_an_adams_under_any_optimizer_and_resumes(study):
    edits = [("Adam", "SGD"), ("range(run.epochs)", "range(run.resume(model, optimizer), 3)")]
    own = {"space.reca.learning_rate": 0.004}
    one_step = trained(study(*edits, ("range(3)", "range(1)"), **own), epochs=1)
    moved = abs(one_step.sites[0].parameters["alpha"].values - 0.5)
    assert moved.max() == pytest.approx(0.004, rel=0.01)
    resuming = study(*edits, **own)
    assert scores(trained(resuming, trained(resuming, epochs=1).saved)) == scores(trained(resuming))


def test_its_argparse_does_not_see_our_command_line(study, monkeypatch):
    monkeypatch.setattr(sys, "argv", ours := ["reca-search", "run"])
    parsing = ("    model = nn", "    argparse.ArgumentParser().parse_args()\n    model = nn")
    assert len(trained(study(("import copy", "import argparse"), parsing)).history) == 3
    assert sys.argv is ours


@pytest.mark.parametrize("mode", ["no_grad", "inference_mode"])
def test_it_may_yield_while_gradients_are_off(study, mode):
    reseeding = ("    for epoch", "    torch.manual_seed(0)\n    for epoch")
    within = trained(study(reseeding, ("yield loss", f"with torch.{mode}(): yield loss")))
    assert scores(within) == scores(trained(study(reseeding)))


def test_a_compiled_model_shows_its_activations_in_every_run(study):
    compiling = "    model = torch.compile(model, backend='eager', fullgraph=True)\n    optimizer ="
    compiled = study(("    optimizer =", compiling))
    assert [len(trained(compiled, seed=seed).sites) for seed in (0, 1)] == [1, 1]


def test_a_copied_decoder_layer_does_not_fall_back_to_relu(study):
    layer = "nn.TransformerDecoderLayer(2, 1, 4, activation=run.activation(4, -1))"
    decoder = study(
        ("run.swap(model, X)", f"nn.TransformerDecoder({layer}, 2)"),
        ("model(X + 0.01 * random.random() * numpy.random.rand())", "model(*[X.repeat(1, 2)] * 2)"),
    )
    assert len(trained(decoder).sites) == 2


def test_a_second_network_with_its_own_optimizer_counts_too(study):
    first = """    first = run.swap(nn.Sequential(nn.Linear(1, 1), nn.ReLU()), X)
    for each in first[0].parameters(): nn.init.ones_(each)
    other = torch.optim.Adam(run.parameter_groups(first))
    for epoch"""
    steps = "first(X).sum().backward(); other.step(); optimizer.zero_grad()"
    two = study(("    for epoch", first), ("optimizer.zero_grad()", steps))
    one, other = trained(two, seed=0), trained(two, seed=1)
    assert (len(one.sites), one.cost.parameters) == (2, 25 + 3 * 8 + 2 + 3)
    assert one.facts != other.facts


def test_the_penalty_is_the_familys(study):
    keys = {"space": {"prelu": {"slope": 2, "l2": 0.5}}, "finals.tune": False}
    penalty = study(("range(3)", "range(0)"), ("yield loss", "yield run.penalty()"), **keys)
    assert scores(trained(penalty))[0] == {"mse": 0.5 * 8 * 2**2}


def test_nan_means_that_it_diverged(study):
    with pytest.raises(Diverged, match="mse was nan after epoch 1"):
        trained(study(("yield loss", "yield float('nan')")))


@pytest.mark.parametrize(
    ("edit", "keys", "words"),
    [
        (("yield loss", "return loss"), {}, "no generator"),
        (("range(run.epochs)", "range(0)"), {}, "after yielding 0 scores"),
        (("range(run.epochs)", "range(2)"), {}, "after yielding 2 scores.* which is 3"),
        (("yield loss", "yield"), {}, "yields nothing; expected a number"),
        (("yield loss", "yield loss, 1"), {}, "expected a number"),
        (("yield loss", "yield X"), {}, "expected a number"),
        (("yield loss", "yield '0.5'"), {}, "expected a number"),
        (("yield loss", "yield {'rmse': 1}"), {}, "yields rmse, but metric.name is mse"),
        (("model = run.swap(model, X)", ""), {}, "takes no activation"),
        (("model = run.swap", "run.swap"), {}, "returns a copy"),
        (("run.learning_rate", "0.02"), {}, "never uses `learning_rate`, which is tuned"),
        (("", ""), {"training.batch_size": [8, 16]}, "`batch_size`, which is searched"),
        (("", ""), {"space.reca.l2": 0.1}, "never uses reca's `l2`"),
        (("run.parameter_groups(model)", "model.parameters()"), {}, "reca's own `learning_rate`"),
        (("run.parameter_groups(model)", "model[0].parameters()"), {"space": ["reca"]}, "no optim"),
        (("    model = nn", "    torch.manual_seed(0)\n    model = nn"), {}, "same weights"),
        (("nn.ReLU()", "run.activation(8)"), {"space": ["rrelu"]}, "width: full"),
        (
            ("nn.ReLU()", "run.activation()"),
            {"space.reca.granularity": ["layer", "neuron"]},
            "shape",
        ),
        (("range(run.epochs)", "range(run.resume(3), 3)"), {}, "cannot save a int"),
    ],
)
def test_nothing_is_ignored_in_silence(study, edit, keys, words):
    with pytest.raises(InputError, match=words):
        trained(study(edit, **keys))


@pytest.mark.parametrize(
    "edit",
    [
        ("    model = nn", "    torch.manual_seed(run.seed)\n    model = nn"),
        ("    for epoch", "    torch.manual_seed(0)\n    for epoch"),
        ("X = torch", "torch.manual_seed(0)\nX = torch"),
    ],
)
def test_a_seed_of_its_own_is_fine_where_the_weights_still_differ(study, edit):
    assert len({trained(study(edit), seed=seed).facts for seed in (0, 1)}) == 2


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"metric": None}, "metric.direction: missing"),
        ({"model": "small_cnn"}, "model: your loop"),
        ({"data.dataset": "digits"}, "data: your loop"),
        ({"training.optimizer": "sgd"}, "training.optimizer: your loop"),
        ({"task": {"loop.py:train": {"hiden": 3}}}, "task.loop.py:train.hiden: .*mean hidden"),
        ({"task": {"loop.py:train": {"spare": [1, 2]}}}, "never uses its argument `spare`"),
        ({"task": "image_classification", "data.dataset": "digits"}, "metric: only a loop"),
    ],
)
def test_a_key_that_would_have_no_effect_is_refused(study, tmp_path, monkeypatch, keys, words):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=words):
        study(("hidden=8", "hidden=8, spare=0"), **keys)


def test_its_resolved_file_says_the_same(study, tmp_path):
    first = study(**{"training.weight_decay": [0, 0.1]})
    folder = f"code/{first.model[0].key.digest[:12]}/"
    (tmp_path / "again.yaml").write_text(to_yaml(first).replace(folder, ""))
    assert read_study(tmp_path / "again.yaml") == first


def test_a_blend_must_end_on_the_new_activation(study):
    def blended(share):
        moved = f"    set_blend(model, {share})\n    for epoch"
        imported = "from reca_search.activations import set_blend\nX ="
        return study(("    for epoch", moved), ("X =", imported), **{"swap.blend": True})

    assert scores(trained(blended(1))) == scores(trained(study()))
    with pytest.raises(InputError, match=r"ends with a blend of 0\.5"):
        trained(blended(0.5))
