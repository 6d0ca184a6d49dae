import json
from dataclasses import asdict

import pytest
import safetensors.torch
import torch
from PIL import Image

from reca_search.activations.registry import configure
from reca_search.errors import InputError
from reca_search.tasks.images.classifier import load_model
from reca_search.training.trainer import Trainer


def export(trainer, dataset, path):
    about = {key: getattr(dataset, key) for key in ("classes", "shape", "mean", "std")}
    text = json.dumps({**about, "config": asdict(trainer.config)}).replace(f"{path.parent}/", "")
    safetensors.torch.save_file(
        safetensors.torch.load(trainer.weights()), path, {"reca_search": text}
    )
    return path


@pytest.mark.parametrize("case", ["neuron", "matched", "own"])
def test_a_loaded_model_gives_the_trained_ones_logits_on_raw_images(trial, digits, own, case):
    config = {
        "neuron": trial(configure("reca", granularity="neuron", terms="tanh")),
        "matched": trial("rrelu"),
        "own": trial(f"{own}:Bent", f"{own}:Net"),
    }[case]
    trainer = Trainer(config, digits, "cpu")
    trainer.run_epoch()
    model = load_model(export(trainer, digits, own.with_name("m.safetensors")), case == "own")
    images, _ = next(trainer.scoring.evaluation(10))
    raw = images * digits.std[0] + digits.mean[0]
    torch.testing.assert_close(model(raw), trainer.step.predict(images), atol=1e-4, rtol=1e-4)
    assert model.classes == digits.classes
    with pytest.raises(InputError, match=r"floats in \[0, 1\]"):
        model(raw.to(torch.uint8))
    with pytest.raises(InputError, match="normalises them itself"):
        model(images)


def test_image_files_are_classified_as_their_tensors_are(trial, digits, tmp_path):
    trainer = Trainer(trial(), digits, "cpu")
    for _ in range(3):
        trainer.run_epoch()
    model = load_model(export(trainer, digits, tmp_path / "m.safetensors"))
    raw = next(trainer.scoring.evaluation(20))[0] * digits.std[0] + digits.mean[0]
    for index, image in enumerate(raw):
        wide = torch.nn.functional.pad(image[0] * 255, (2, 2), value=255)  # which the crop removes
        Image.fromarray(wide.round().byte().numpy()).convert("RGB").save(tmp_path / f"{index}.png")
    expected = [digits.classes[index] for index in model(raw).argmax(1)]
    assert len(set(expected)) > 1
    assert model.classify(tmp_path / f"{index}.png" for index in range(len(raw))) == expected
    torch.testing.assert_close(torch.export.export(model, (raw,)).module()(raw), model(raw))


@pytest.mark.parametrize("part", ["activation", "model"])
def test_a_users_code_is_not_run_unless_trusted(trial, digits, own, part):
    config = trial(**{part: f"{own}:{'Bent' if part == 'activation' else 'Net'}"})
    path = export(Trainer(config, digits, "cpu"), digits, own.with_name("m.safetensors"))
    own.write_text(f"open({str(own)!r} + '.ran', 'w').close()")
    with pytest.raises(InputError, match="trust_code=True"):
        load_model(path)
    assert not own.with_name("own.py.ran").exists()


@pytest.mark.parametrize(
    "content", [None, b"", b"text", safetensors.torch.save({"a": torch.ones(1)})]
)
def test_a_file_that_is_no_export_is_named(tmp_path, content):
    if content is not None:
        (tmp_path / "other").write_bytes(content)
    with pytest.raises(InputError, match="other"):
        load_model(tmp_path / "other")
