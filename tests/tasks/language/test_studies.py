from dataclasses import replace

import pytest
import torch

import reca_search
from reca_search import InputError
from reca_search.analysis.export import export
from reca_search.config.reading import read_study
from reca_search.config.space import contenders
from reca_search.models import build_model
from reca_search.store.conflicts import _run_changes
from reca_search.tasks.language.task import LanguageModelling
from reca_search.training.footprint import footprint
from reca_search.training.recipes import LANGUAGE
from reca_search.training.trainer import Trainer
from tests.tasks.language.texts import sentences

TINY = {"gpt": {"layers": 1, "heads": 1, "width": 32, "context": 16}}


@pytest.fixture(autouse=True)
def _beside_a_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("corpus.txt", "notes.md"):
        (tmp_path / name).write_text(sentences(20_000))


def study(dataset="corpus.txt", model="gpt", **keys):
    return read_study({"data": {"dataset": dataset}, "model": model, **keys})


def test_a_text_and_gpt_need_no_task_and_get_nanogpts_recipe():
    training = {"steps": 2000, "batch_size": 12, "learning_rate": 1e-3}
    for each in (study(), study(training=training)):
        assert (each.task, each.rungs) == ("language_modelling", (2, 6))
        assert contenders(each)[0].draw().recipe == LANGUAGE


@pytest.mark.parametrize(
    ("training", "expected"),
    [
        ({"steps": 5}, (5, 1, 0)),
        ({"steps": 105}, (105, 10, 10)),
        ({"steps": 105, "epochs": 3, "warmup_steps": 50}, (105, 3, 50)),
        ({"epochs": 3}, (0, 3, 100)),
    ],
)
def test_a_budget_gives_the_steps_the_epochs_and_the_warm_up(training, expected):
    recipe = contenders(study(training=training))[0].draw().recipe
    assert (recipe.steps, recipe.epochs, recipe.warmup_steps) == expected


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"dataset": "gone.txt"}, "data.dataset: there is no file .*gone.txt"),
        ({"dataset": "."}, "data.dataset: .* is a folder; a language model needs one text file"),
        ({"dataset": "digits"}, "For images, name a model"),
        ({"model": "resnet20"}, "model: the data is text, which only gpt takes"),
        ({"dataset": "notes.md", "model": "resnet20"}, "the data is text"),
        ({"model": ["gpt", "resnet20"]}, "resnet20 would be given images"),
        ({"dataset": "digits", "task": "image_classification"}, "gpt is a language model"),
        ({"model": {"gpt": {"heads": [4, 3]}}}, "width of 128 cannot be divided among 3 heads"),
        ({"model": {"gpt": {"context": [8, 16]}}}, "model.gpt.context: this cannot be searched"),
        ({"training": {"recipe": "paper"}}, "no recipe for a language model"),
        ({"training": {"steps": 5, "epochs": 6}}, "training.epochs: with 5 steps"),
        ({"training": {"steps": 50, "warmup_steps": 100}}, "warmup_steps: .* at most 25"),
        ({"dataset": "digits", "model": "small_cnn", "baselines": ["swiglu"]}, "it is gated"),
        (
            {
                "dataset": "digits",
                "model": "small_cnn",
                "space": {"reca": {"gated": [False, True]}},
            },
            "space.reca: it is gated",
        ),
    ],
)
def test_keys_that_do_not_fit_each_other_are_refused(keys, words):
    with pytest.raises(InputError, match=words):
        study(**keys)


def test_gpt_is_not_built_for_images():
    with pytest.raises(InputError, match="gpt is a language model"):
        build_model("gpt")


@pytest.mark.parametrize(
    "change",
    [
        {"steps": 4000},
        {"optimizer": "adam"},
        {"warmup_steps": 0},
        {"gradient_clip": 0},
        {"label_smoothing": 0.1},
    ],
)
def test_a_stored_run_conflicts_with_a_change_of_how_it_trained(change):
    stored = contenders(study())[0].draw()
    assert not [*_run_changes(study(training={"warmup_steps": 100, "gradient_clip": 1}), stored)]
    (key,) = change
    assert next(_run_changes(study(training=change), stored)).startswith(f"training.{key}: ")


def test_a_run_takes_exactly_its_steps_and_scores_the_whole_part_only_at_the_end():
    read = study(model=TINY, training={"steps": 47, "epochs": 4, "batch_size": 4})
    task, config = LanguageModelling.prepare(read.data, print), contenders(read)[0].draw()
    trainer, seen = Trainer(config, task, "cpu"), {True: [], False: []}
    trainer.step.model.register_forward_pre_hook(
        lambda model, inputs: seen[model.training].append(inputs[0])
    )
    trainer.run_epoch()
    resumed = Trainer(config, task, "cpu", trainer.checkpoint())
    for _ in range(3):
        assert trainer.run_epoch().score == resumed.run_epoch().score
    assert len({each.numpy().tobytes() for each in seen[True]}) == len(seen[True]) == 47
    first, second, third, last = torch.cat(seen[False]).split([12, 12, 12, 124])
    assert first.equal(second)
    assert first.equal(third)
    assert len(last) == task.summary.validation_size
    final = Trainer(replace(config, final=True), task, "cpu")
    assert [final.run_epoch().score is None for _ in range(4)] == [True, True, True, False]


def test_the_memory_estimate_grows_with_the_context_and_not_with_its_square():
    def estimate(context):
        read = study(model={"gpt": {"layers": 1, "width": 16, "context": context}})
        return footprint(contenders(read)[0].draw(), LanguageModelling.prepare(read.data, print))

    assert 1.8 < estimate(800).bytes / estimate(400).bytes <= 2


def test_a_study_reaches_a_verdict_and_its_export_scores_as_it_did(tmp_path):
    keys = {
        "data": {"dataset": "corpus.txt"},
        "model": TINY,
        "training": {"steps": 40, "learning_rate": 0.01},
        "space": {"reca": {"gated": True}},
        "baselines": ["geglu"],
        "search": {"trials": 2},
        "finals": {"seeds": 2, "tune": False},
        "resources": {"parallel": 1, "threads": 1},
    }
    results = reca_search.run(keys, tmp_path / "out")
    assert [(each.candidate, each.baseline) for each in results.verdict] == [("reca", "geglu")]
    page = results.folder.report.read_text()
    for words in ("erplexity", "for 40 steps (an epoch here is 10 steps)", "gradient clip 1"):
        assert words in page

    model = reca_search.load_model(export(results, tmp_path / "gpt.safetensors", "reca"))
    task = LanguageModelling.prepare(read_study(keys).data, print)
    with torch.no_grad():
        scores = task.evaluate(model, task.batches("test", "cpu").evaluation(12))
    assert scores["loss"] == pytest.approx(model.about["test_loss"])
    assert scores["loss"] < task.summary.guessing["loss"]
    assert model.generate("the ", 30) == model.generate("the ", 30) != model.generate("the ", 30, 1)
    with pytest.raises(InputError, match="T from 1 to 16"):
        model(torch.zeros(1, 17, dtype=torch.long))
    with pytest.raises(InputError, match="language model cannot be exported to ONNX"):
        export(results, tmp_path / "gpt.onnx")
