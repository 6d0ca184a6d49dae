import json

import pytest
import safetensors

from reca_search.analysis.export import export
from reca_search.analysis.results import load
from reca_search.errors import InputError
from tests.analysis.simulated import DATA, trial, write_finals, write_study


def opened(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.get_tensor("mark").item(), json.loads(file.metadata()["reca_search"])


def test_the_winner_is_exported_from_its_first_seed_and_not_its_best(finished, tmp_path):
    mark, about = opened(export(load(finished.path), tmp_path))
    assert mark == about["test_top1"] == 0.715
    assert (about["config"]["activation"]["family"], about["config"]["seed"]) == ("reca", 1)
    assert (about["classes"], about["std"]) == (DATA.details["classes"], [0.25])


def test_another_finalist_can_be_named(finished, tmp_path):
    results = load(finished.path)
    assert opened(export(results, tmp_path / "new" / "relu.safetensors", "ReLU"))[0] == 0.7
    with pytest.raises(InputError, match="unknown finalist 'gelu'"):
        export(results, tmp_path, "gelu")


def test_without_finals_the_best_trial_is_exported(tmp_path):
    write_study(tmp_path, [trial(0, "relu", [0.5]), trial(1, "reca", [0.6])])
    mark, about = opened(export(load(tmp_path)))
    assert (mark, about["test_top1"]) == (1, None)


def test_what_cannot_be_exported_is_refused_with_the_cause(tmp_path):
    write_study(tmp_path / "empty", [])
    with pytest.raises(InputError, match="no trial has finished"):
        export(load(tmp_path / "empty"))

    folder = write_study(tmp_path / "study", [trial(0, "relu", [0.5]), trial(1, "reca", [0.6])])
    folder.trial(1).weights.write_bytes(b"cut off")
    with pytest.raises(InputError, match="is damaged"):
        export(load(folder.path))
    folder.trial(1).weights.unlink()
    with pytest.raises(InputError, match=r"there is no .*weights\.safetensors"):
        export(load(folder.path))
    write_finals(folder, {"relu": [0.2, 0.2], "reca": [None, 0.9]})
    with pytest.raises(InputError, match="it diverged"):
        export(load(folder.path), name="reca")


@pytest.mark.parametrize(
    ("reca", "validation", "winner"),
    [
        ([0.71, 0.70, 0.72], (0.6, 0.5), "relu"),  # unclear, and ahead only on the test split
        ([0.69, 0.71, 0.68], (0.5, 0.6), "reca"),
        ([0.80, 0.81, 0.80], (0.6, 0.5), "reca"),  # better
        ([0.60, 0.61, 0.60], (0.5, 0.6), "relu"),  # worse
    ],
)
def test_the_verdict_picks_the_winner_or_else_validation_does(tmp_path, reca, validation, winner):
    trials = [trial(0, "relu", validation[:1]), trial(1, "reca", validation[1:])]
    write_finals(write_study(tmp_path, trials), {"relu": [0.70, 0.71, 0.70], "reca": reca})
    assert opened(export(load(tmp_path)))[1]["config"]["activation"]["family"] == winner


@pytest.mark.parametrize(
    "name", ["thesis.tex", "optuna.db", "mine.onnx", "mine.safetensors", "Makefile", "Makefile/"]
)
def test_no_file_but_an_earlier_export_is_replaced(finished, tmp_path, name):
    content = finished.trial(0).record.read_bytes() + b"reca_search"
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError):
        export(load(finished.path), f"{tmp_path}/{name}")
    assert (tmp_path / name).read_bytes() == content


def test_a_studys_own_weights_are_no_earlier_export(finished):
    with pytest.raises(InputError, match="not an earlier export"):
        export(load(finished.path), next(finished.path.rglob("weights.safetensors")))


@pytest.mark.parametrize("name", ["models/", "models", "v1.2/"])
def test_a_folder_is_a_folder_and_an_export_there_is_replaced(finished, tmp_path, name):
    results, expected = load(finished.path), tmp_path / name / "model.safetensors"
    assert export(results, f"{tmp_path}/{name}") == expected
    assert opened(export(results, f"{tmp_path}/{name}", "relu"))[0] == opened(expected)[0] == 0.7
