"""What every task must do. A task is tested by being registered, and by a sample of `data` here.

The tests of `batched` leave out a user's own loop, which keeps its data to itself.
"""

import math
import pickle
import shutil
from contextlib import chdir, closing
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from reca_search import InputError
from reca_search.activations.registry import configure
from reca_search.models.registry import ModelConfig, configure_model
from reca_search.store.folder import adapter
from reca_search.tasks.registry import TASKS
from reca_search.tasks.task import Task, TaskSummary
from reca_search.training.recipes import find_recipe
from reca_search.training.records import RunConfig
from reca_search.training.start import start_run
from reca_search.training.trainer import Trainer
from reca_search.user_code.sources import read_code
from tests.tasks.language.texts import sentences
from tests.tasks.toy import TOY

KINDS = {**TASKS, "toy": TOY}
# A small `data` section, another that gives other data, a model and its settings.
SAMPLES = {
    "image_classification": (
        {"dataset": "digits", "per_class": 40},
        {"dataset": "digits", "per_class": 30},
        "small_cnn",
        {},
    ),
    "language_modelling": (
        {"dataset": "one.txt"},
        {"dataset": "other.txt"},
        "gpt",
        {"layers": 1, "heads": 1, "width": 32},
    ),
    "own_loop": (
        {"metric": "rmse", "direction": "minimize", "settings": {}},
        {"metric": "rmse", "direction": "maximize", "settings": {}},
        f"{Path(__file__).parents[2]}/examples/own_code/my_loop.py:train",
        {},
    ),
    "toy": ({}, {"rows": 50}, "small_cnn", {}),
}
FILES = {"one.txt": sentences(30_000), "other.txt": sentences(30_000, seed=1)}


@pytest.fixture(scope="module", autouse=True)
def _among_the_files(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("samples")):
        for file, text in FILES.items():
            Path(file).write_text(text)
        yield


def prepared(name, sample=0):
    kind = KINDS[name]
    return kind.load().prepare(kind.data.model_validate(SAMPLES[name][sample]), lambda _: None)


@pytest.fixture(scope="module", params=KINDS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def task(name):
    return prepared(name)


@pytest.fixture
def batched(task):
    if not isinstance(task, Task):
        pytest.skip("it has no batches")
    return task


@pytest.fixture
def config(name):
    *_, model, settings = SAMPLES[name]
    usual = find_recipe("standard", model)
    rate = 0.01 if usual.optimizer == "adamw" else 0.05
    recipe = replace(usual, epochs=6, steps=0, batch_size=32, learning_rate=rate, augment=False)
    if name == "own_loop":
        return RunConfig(
            configure("reca"),
            ModelConfig(read_code(model)),
            replace(recipe, learning_rate=0.003),
            seed=0,
        )
    return RunConfig(configure("reca"), configure_model(model, **settings), recipe, seed=0)


def inputs_of(batches):
    return torch.cat([inputs.flatten(1) for inputs, _ in batches])


def as_set(batches):
    return {row.numpy().tobytes() for row in inputs_of(batches)}


def test_its_summary_is_stored_whole_and_knows_its_data(name, task):
    stored = adapter(TaskSummary).dump_json(task.summary)
    assert adapter(TaskSummary).dump_json(adapter(TaskSummary).validate_json(stored)) == stored
    assert prepared(name).summary == task.summary
    assert prepared(name, sample=1).summary.fingerprint != task.summary.fingerprint
    assert pickle.loads(pickle.dumps(task)).summary == task.summary


def test_it_knows_what_guessing_scores(batched):
    assert batched.summary.guessing.keys() >= {metric.name for metric in batched.summary.metrics}


def test_its_parts_are_apart_and_have_the_stated_sizes(batched):
    parts = {part: batched.batches(part, "cpu") for part in ("train", "validation", "test", "full")}
    train, validation, test, full = (as_set(each.evaluation(32)) for each in parts.values())
    sizes = batched.summary.train_size, batched.summary.validation_size, batched.summary.test_size
    assert (len(train), len(validation), len(test)) == sizes
    assert (full, len(full | test)) == (train | validation, sum(sizes))
    assert [len(each) for each in parts.values()] == [*sizes, len(full)]


def test_an_epoch_depends_on_the_seed_and_its_number_alone(batched):
    batches = batched.batches("train", "cpu")
    epoch = [*batches.training(32, 1, 1, True)]
    assert len(epoch) == batches.steps(32)
    assert epoch[0][0].shape[1:] == batched.blank_inputs(1).shape[1:]
    assert inputs_of(epoch).equal(inputs_of(batches.training(32, 1, 1, True)))
    for seed, number in ((1, 2), (2, 1)):
        assert not inputs_of(epoch).equal(inputs_of(batches.training(32, seed, number, True)))


def test_a_copy_works_on_another_machine(batched, tmp_path):
    copy = replace(
        pickle.loads(pickle.dumps(batched)), folder=shutil.copytree(batched.folder, tmp_path / "a")
    )
    expected = inputs_of(batched.batches("test", "cpu").evaluation(32))
    hidden = batched.folder.rename(tmp_path / "hidden")
    try:
        assert inputs_of(copy.batches("test", "cpu").evaluation(32)).equal(expected)
    finally:
        hidden.rename(batched.folder)


def test_it_refuses_outputs_of_another_shape(batched):
    with pytest.raises(InputError):
        batched.check_outputs(torch.zeros(2, 3, 5, 7), 2)


def test_a_network_learns_it_and_resumes_exactly(task, config):
    metric = task.summary.metric
    with closing(start_run(config, task, "cpu")) as trainer:
        first, *_ = (trainer.run_epoch().score for _ in range(config.recipe.epochs - 1))
        checkpoint, scores = trainer.checkpoint(), trainer.run_epoch().score
    with closing(start_run(config, task, "cpu", checkpoint)) as resumed:
        assert resumed.run_epoch().score == scores
    assert scores.keys() >= {each.name for each in task.summary.metrics}
    assert "loss" in scores or task.summary.trains_itself
    assert all(type(value) is float and math.isfinite(value) for value in scores.values())
    gain = metric.sign * (scores[metric.name] - (task.summary.guessing or first)[metric.name])
    assert gain > task.summary.luck


def test_its_scores_do_not_depend_on_the_batch_size(batched, config):
    predict, batches = Trainer(config, batched, "cpu").step.predict, batched.batches("test", "cpu")
    small, large = (batched.evaluate(predict, batches.evaluation(size)) for size in (7, 64))
    assert small == pytest.approx(large, rel=1e-4)
