"""Nothing above the task knows of images, of accuracy, or that higher is better."""

import re

import optuna
import pytest

import reca_search
from reca_search.store.optuna_view import connect
from reca_search.tasks.registry import TASKS
from tests.end_to_end.commands import ROOT
from tests.tasks.toy import TOY

STUDY = {
    "task": "toy",
    "model": "small_cnn",
    "training": {"epochs": 8, "batch_size": 32, "learning_rate": 0.02},
    # With a slope of 1 the network is linear, and cannot fit |x|.
    "space": {"leaky_relu": {"negative_slope": {"low": -1, "high": 1}}},
    "baselines": [{"leaky_relu": {"negative_slope": 0.7}}],
    "search": {"trials": 14, "grace_epochs": 2},
    "finals": {"seeds": 5},
    "resources": {"parallel": 1, "threads": 1},
}


def test_a_loss_in_the_thousands_is_minimised_from_the_search_to_the_report(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setitem(TASKS, "toy", TOY)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    results = reca_search.run(STUDY, tmp_path / "out")

    family = [trial for trial in results.records if trial.role == "candidate"]
    best = min((t for t in family if t.state == "COMPLETE"), key=lambda t: t.value)
    assert (results.best.trial, 1000 < best.value < 20_000) == (best.number, True)
    pruned = [trial for trial in family if trial.state == "PRUNED"]
    assert pruned
    assert all(t.curve[-1] > min(each.curve[1] for each in family) for t in pruned)
    assert results.folder.trial(best.number).weights.exists()
    view = optuna.load_study(study_name=None, storage=connect(results.folder.database))
    assert view.best_trial.number == best.number

    (comparison,) = results.verdict
    winner, loser = results.final_ranking().itertuples()
    assert (winner.trial, comparison.outcome) == (best.number, "better")
    assert comparison.difference == pytest.approx(winner.test_mse - loser.test_mse)
    assert comparison.low < comparison.difference < comparison.high < -1000
    assert results.kept_runs[0].record.config.activation == best.config.activation
    assert results.importance()["effect"].max() > 1000

    printed = capsys.readouterr().out
    assert re.search(r"beats .* by \d{4,}\.\d in squared\s+error", printed)
    page = re.sub(
        r"<style>.*</style>|data:image[^\"]*", "", results.folder.report.read_text(), flags=re.S
    )
    for text in (printed, page):
        assert not re.search(
            r"(?i)image|accura|top-1|classes|\bpoints\b", text.replace(str(tmp_path), "")
        )
