import json
import shutil
import subprocess
import sys

import optuna
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reca_search.analysis.ranking import describe, pareto_front
from reca_search.analysis.results import load
from reca_search.errors import InputError
from reca_search.store.optuna_view import OptunaView
from reca_search.tasks.images.scoring import TOP1
from tests.analysis.simulated import trial, write_study


def test_the_best_trial_is_optunas(finished):
    storage = optuna.storages.InMemoryStorage()
    OptunaView(storage, finished.read_manifest(), finished.read_trials())
    theirs = optuna.load_study(study_name=None, storage=storage).best_trial
    best = load(finished.path).best
    assert best == {"trial": theirs.number, "value": theirs.value, "params": theirs.params}
    assert best.value == best["value"]


def test_only_a_finished_trial_can_be_best(tmp_path):
    states = ["PRUNED", "FAIL", "RUNNING"]
    trials = [trial(number, "reca", [0.99], state) for number, state in enumerate(states)]
    write_study(tmp_path, [*trials, trial(3, "reca", [0.2, 0.5]), trial(4, "relu", [0.9, 0.4])])
    results = load(tmp_path)
    assert (results.best.trial, results.best.value) == (3, 0.5)
    assert list(results.best_per_family()["trial"]) == [3, 4]
    assert list(results.ranking("ReLU")["trial"]) == [4]
    assert results.progress == "5 of 5 trials: 2 finished, 1 pruned, 1 failed, 1 running"
    with pytest.raises(InputError, match="did you mean reca"):
        results.ranking("rca")


def test_the_summary_keeps_the_contract(finished):
    summary = json.loads(json.dumps(load(finished.path).summary(), allow_nan=False))
    assert summary["best"].keys() == {"trial", "value", "params"}
    assert sum(summary["importance"].values()) == pytest.approx(1)
    first = summary["verdict"][0]
    assert first.keys() >= {"candidate", "baseline", "difference", "low", "high", "p", "outcome"}
    assert 0 < first["low"] < first["difference"] < first["high"] < 0.03


def test_learned_parameters_come_from_the_finalist_by_layer(finished):
    results = load(finished.path)
    beta = results.learned_parameters().query("parameter == 'beta'")
    assert list(beta["median"]) == list(beta["layer"]) == [1, 2, 3]
    assert set(beta["count"]) == {36}
    assert set(beta["at_bound"]) == {0.25}
    assert list(beta["initial"]) == pytest.approx([0.05] * 3)
    whole = results.learned_parameters(by_layer=False).set_index("parameter")
    assert (whole["count"]["beta"], whole["mean"]["beta"]) == (108, 1.5)


def test_a_moved_folder_is_reported_without_torch_or_ray(finished, tmp_path):
    moved = shutil.copytree(finished.path, tmp_path / "moved")
    script = """
import sys
import reca_search
results = reca_search.load(sys.argv[1])
assert not {"sklearn", "matplotlib", "scipy"} & set(sys.modules), "load is to be quick"
from reca_search.analysis.report import writing
from reca_search.analysis.report import terminal
from reca_search.analysis import export
results.summary(), results._repr_html_(), results.plot.learned_functions(), export.export(results)
assert not {"torch", "ray", "optuna", "matplotlib.pyplot"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, moved], check=True)


def test_a_study_that_has_not_started_is_refused_in_words(tmp_path):
    write_study(tmp_path, []).manifest.unlink()
    with pytest.raises(InputError, match="no results yet"):
        load(tmp_path)


@pytest.mark.parametrize(("lost", "cause"), [("trials", "their trials are gone"), ("0001", "0001")])
def test_a_study_that_lost_records_is_refused_in_words(finished, tmp_path, lost, cause):
    shutil.copytree(finished.path, tmp_path / "copy", ignore=shutil.ignore_patterns(lost))
    with pytest.raises(InputError, match=cause):
        load(tmp_path / "copy")


def test_a_damaged_file_of_learned_parameters_is_named(tmp_path):
    folder = write_study(tmp_path, [trial(0, "reca", [0.5])])
    folder.trial(0).learned.write_bytes(b"cut off")
    with pytest.raises(InputError, match=r"learned\.safetensors is damaged"):
        load(tmp_path).learned_parameters()


def test_settings_are_shortened_only_where_that_is_unambiguous():
    params = {"activation": "rrelu", "rrelu.width": "full", "model.wrn.width": 2, "x.l2": 1.234e-7}
    assert describe(params) == "rrelu.width=full, model.wrn.width=2, l2=1.23e-07"


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1, max_size=12))
def test_the_pareto_front_is_the_trials_that_none_dominates(points):
    ranking = pd.DataFrame(sorted(points, reverse=True), columns=["value", "flops"], dtype=float)
    front = pareto_front(ranking, "flops", TOP1)
    undominated = {
        p for p in points if not any(q != p and q[0] >= p[0] and q[1] <= p[1] for q in points)
    }
    assert list(front.itertuples(index=False)) == sorted(undominated)
