import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import reca_search
from reca_search import InputError
from reca_search.activations.blend import Blend
from reca_search.analysis.export import export
from reca_search.config.reading import read_study
from reca_search.config.space import contenders
from reca_search.config.writing import to_yaml
from reca_search.tasks.images.task import ImageClassification
from reca_search.training.trainer import Trainer
from tests.pretrained import Caches

VIT, SQUEEZENET = "timm:test_vit.r160_in1k", "torchvision:squeezenet1_1"
PRETRAINED = {"pretrained": True}


@pytest.fixture
def caches(tmp_path, monkeypatch):
    return Caches(tmp_path / "caches", monkeypatch)


def keys(model=VIT, settings=PRETRAINED, **data):
    return {"data": {"dataset": "digits", "per_class": 8, **data}, "model": {model: settings}}


def prepared(study, scratch=None):
    return ImageClassification.prepare(read_study(study).data, print, scratch)


def test_only_a_pretrained_network_is_fine_tuned_and_blended_by_default(tmp_path):
    pretrained, scratch = read_study(keys()), read_study(keys(settings={}))
    assert (pretrained.training.recipe, pretrained.swap.blend) == ("finetune", True)
    assert (scratch.training.recipe, scratch.swap.blend) == ("standard", None)
    assert pretrained.baselines[0].key == scratch.baselines[0].key == "original"
    stated = read_study(keys(), {"training.recipe": "standard", "swap.blend": False})
    assert (stated.training.recipe, stated.swap.blend) == ("standard", False)
    assert read_study(keys(), {"training.optimizer": "sgd"}).training.learning_rate == (3e-3,)
    (tmp_path / "stored.yaml").write_text(to_yaml(pretrained))
    assert read_study(tmp_path / "stored.yaml") == pretrained


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ({VIT: PRETRAINED, SQUEEZENET: PRETRAINED}, "different normalisations"),
        ({"torchvision:inception_v3": PRETRAINED, SQUEEZENET: PRETRAINED}, "299 and 224 pixels"),
        ({"timm:resnet200": PRETRAINED}, "has no pretrained weights"),
    ],
)
def test_networks_that_cannot_get_their_images_are_refused(model, words):
    with pytest.raises(InputError, match=words):
        read_study(keys() | {"model": model})


def test_grey_images_get_the_size_and_normalisation_of_the_weights(tmp_path, caches):
    """The caches are empty, and `check`, which gives a scratch folder, asks nothing of them."""
    task, plain = prepared(keys(SQUEEZENET), tmp_path), prepared(keys("small_cnn", {}))
    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    assert [task.summary.details[k] for k in ("shape", "mean", "std")] == [(3, 224, 224), mean, std]
    image = next(task.batches("test", "cpu").evaluation(1))[0][0]
    image = image * torch.tensor(std).view(3, 1, 1) + torch.tensor(mean).view(3, 1, 1)
    small = next(plain.batches("test", "cpu").evaluation(1))[0][0, 0]
    small = Image.fromarray((small * plain.dataset.std[0] + plain.dataset.mean[0]).numpy())
    expected = torch.tensor(np.array(small.resize((224, 224), Image.Resampling.BICUBIC)))
    torch.testing.assert_close(image, expected.expand(3, -1, -1), atol=1e-4, rtol=0)
    assert task.folder == plain.folder  # so they take no more room than before
    assert prepared(keys(SQUEEZENET, image_size=40), tmp_path).dataset.shape == (3, 40, 40)
    coloured = prepared(keys(SQUEEZENET, {}))
    assert coloured.dataset.shape == (3, 8, 8)
    assert coloured.summary.fingerprint != plain.summary.fingerprint  # so neither extends the other


def test_large_photos_are_read_at_the_size_of_the_weights(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 170, 200, 3), np.uint8)
    for index, each in enumerate(pixels):
        (tmp_path / f"photos/{index % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(each).save(tmp_path / f"photos/{index % 2}/{index}.bmp")
    photos = str(tmp_path / "photos")
    assert prepared(keys("small_cnn", {}, dataset=photos)).dataset.shape == (3, 64, 64)
    dataset = prepared(keys(dataset=photos), tmp_path).dataset
    assert dataset.shape == dataset.enlarged_from == (3, 160, 160)


def test_a_worker_needs_only_the_tasks_folder(tmp_path, caches):
    published, study = caches.publish(VIT), keys(image_size=32)
    task, config = prepared(study), contenders(read_study(study))[0].draw()
    copy = shutil.copytree(task.folder, tmp_path / "node")
    shutil.rmtree(caches.folder)
    shutil.rmtree(task.folder)
    task = replace(pickle.loads(pickle.dumps(task)), folder=copy)
    network = task.build_model(config.model, config.activation, seed=1)
    assert network.blocks[0].mlp.fc1.weight.equal(published.blocks[0].mlp.fc1.weight)


def test_a_blend_is_over_after_a_quarter_of_the_run_and_resumes_exactly(caches):
    caches.publish(VIT)
    study = keys(image_size=16) | {"training": {"epochs": 8, "batch_size": 32}}
    task, config = prepared(study), contenders(read_study(study))[1].draw()

    def shares(trainer):
        return {float(m.share) for m in trainer.step.model.modules() if isinstance(m, Blend)}

    trainer = Trainer(config, task, "cpu")
    trainer.run_epoch()
    assert shares(trainer) == {0.5}
    resumed = Trainer(config, task, "cpu", trainer.checkpoint())
    assert resumed.run_epoch().score == trainer.run_epoch().score
    assert shares(trainer) == {1}
    assert {*trainer.learned()[0].parameters} == {"alpha", "beta", "delta"}


def test_an_export_stands_alone_and_other_weights_are_refused(tmp_path, caches):
    caches.publish(VIT)
    study = keys(image_size=16) | {
        "training": {"epochs": 2},
        "space": {"relu": {}},
        "baselines": [],
        "finals": {"seeds": 0},
    }
    results = reca_search.run(study, tmp_path / "out")
    file = export(results, tmp_path)
    task = prepared(study)
    caches.publish(VIT, seed=1)
    with pytest.raises(InputError, match=f"differs in\n  Pretrained weights of {VIT}: \\w+ -> "):
        reca_search.run(study, tmp_path / "out")

    shutil.rmtree(caches.folder)
    model = reca_search.load_model(file)
    assert model.shape == (3, 16, 16)
    scores = task.evaluate(
        torch.no_grad()(lambda images: model(images * model.std + model.mean)),
        task.batches("validation", "cpu").evaluation(64),
    )
    (run,) = results.records
    assert scores["loss"] == pytest.approx(run.history.score()["loss"], rel=1e-4)
