import json
import shutil
import subprocess
import sys
from dataclasses import replace

import onnxruntime
import pytest
import safetensors.torch
import torch
from PIL import Image

from reca_search.activations.registry import configure
from reca_search.analysis.export import export as write_export
from reca_search.analysis.results import load
from reca_search.errors import InputError
from reca_search.tasks.images.classifier import load_model
from reca_search.training.trainer import Trainer
from tests.analysis import simulated


def export(trainer, task, path):
    """The trainer's network, exported from a study that holds it as its one trial."""
    stored = replace(simulated.trial(0, "it", [0.5]), config=trainer.config)
    folder = simulated.write_study(path.parent / "study", [stored])
    folder.write_record(folder.manifest, replace(folder.read_manifest(), data=task.summary))
    folder.write(folder.trial(0).weights, trainer.weights())
    for code in trainer.config.code:
        folder.write_code(code)
    exported = write_export(load(folder.path), path)
    shutil.rmtree(folder.path)
    return exported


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
    raw = images * digits.dataset.std[0] + digits.dataset.mean[0]
    torch.testing.assert_close(model(raw), trainer.step.predict(images), atol=1e-4, rtol=1e-4)
    assert model.classes == digits.dataset.classes
    with pytest.raises(InputError, match=r"floats in \[0, 1\]"):
        model(raw.to(torch.uint8))
    with pytest.raises(InputError, match="normalises them itself"):
        model(images)


def test_image_files_are_classified_as_their_tensors_are(trial, digits, tmp_path):
    trainer = Trainer(trial(), digits, "cpu")
    for _ in range(3):
        trainer.run_epoch()
    model = load_model(export(trainer, digits, tmp_path / "m.safetensors"))
    raw = next(trainer.scoring.evaluation(20))[0] * digits.dataset.std[0] + digits.dataset.mean[0]
    for index, image in enumerate(raw):
        wide = torch.nn.functional.pad(image[0] * 255, (2, 2), value=255)  # which the crop removes
        Image.fromarray(wide.round().byte().numpy()).convert("RGB").save(tmp_path / f"{index}.png")
    expected = [digits.dataset.classes[index] for index in model(raw).argmax(1)]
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


def test_an_export_runs_the_code_that_it_was_trained_with_and_no_other(trial, digits, own):
    trainer = Trainer(trial(f"{own}:Bent", f"{own}:Net"), digits, "cpu")
    path = export(trainer, digits, own.with_name("m.safetensors"))
    expected = load_model(path, trust_code=True)(torch.ones(1, 1, 8, 8)).sum().item()
    own.write_text(own.read_text().replace("x.relu()", "x.tanh()"))
    program = f"""
import reca_search, torch
print(reca_search.load_model({str(path)!r}, True)(torch.ones(1, 1, 8, 8)).sum().item())"""
    assert float(subprocess.check_output([sys.executable, "-c", program])) == pytest.approx(
        expected
    )

    path.write_bytes(path.read_bytes().replace(b"x.relu()", b"x.tanh()"))
    with pytest.raises(InputError, match="has been changed"):
        load_model(path, trust_code=True)


def test_the_suffix_onnx_gives_an_onnx_file_with_the_same_logits(trial, digits, tmp_path):
    trainer = Trainer(trial(), digits, "cpu")
    trainer.run_epoch()
    (tmp_path / "m.onnx").write_bytes(export(trainer, digits, tmp_path / "first.onnx").read_bytes())
    session = onnxruntime.InferenceSession(export(trainer, digits, tmp_path / "m.onnx"))
    images = torch.rand(5, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    (logits,) = session.run(None, {"images": images.numpy()})
    expected = load_model(export(trainer, digits, tmp_path / "m.safetensors"))(images)
    torch.testing.assert_close(torch.from_numpy(logits), expected, atol=1e-4, rtol=1e-4)
    about = json.loads(session.get_modelmeta().custom_metadata_map["reca_search"])
    assert about["classes"] == list("0123456789")
