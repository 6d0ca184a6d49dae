import json
from dataclasses import replace

import pytest
import safetensors

from reca_search import files
from reca_search.analysis.export import export
from reca_search.analysis.results import load
from reca_search.errors import InputError
from tests.analysis.simulated import DATA, config, trial, write_finals, write_study


def opened(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.get_tensor("mark").item(), json.loads(file.metadata()["reca_search"])


def test_the_winner_is_exported_from_its_first_seed_and_not_its_best(finished, tmp_path):
    mark, about = opened(export(load(finished.path), tmp_path))
    assert mark == about["test_top1"] == 0.715
    assert (about["config"]["activation"]["family"], about["config"]["seed"]) == ("reca", 100)
    assert (about["classes"], about["std"]) == (list(DATA.classes), list(DATA.std))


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
        export(load(folder.path))


def test_a_users_code_goes_along_but_overwrites_none_of_theirs(tmp_path):
    own = replace(trial(0, "reca", [0.6]), config=config(model="code/model.py:factory"))
    folder = write_study(tmp_path / "study", [own])
    files.write(folder.code / "model.py", "as searched")
    results = load(folder.path)
    export(results)
    export(results, tmp_path / "out" / "model.safetensors")
    copy = tmp_path / "out" / "code" / "model.py"
    assert copy.read_text() == "as searched"

    copy.write_text("edited since")
    with pytest.raises(InputError, match="would overwrite"):
        export(results, tmp_path / "out")
    assert copy.read_text() == "edited since"
