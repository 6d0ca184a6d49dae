import pytest

from reca_search.analysis.results import load
from reca_search.analysis.stats.pruning import projected_scores
from tests.analysis.simulated import trial, write_study


def test_a_pruned_trial_is_compared_at_the_epoch_where_it_stopped():
    scores = projected_scores(
        [
            trial(0, "relu", [0.6, 0.7]),
            trial(1, "reca", [0.3, 0.8]),
            trial(2, "reca", [0.3], "PRUNED"),
            trial(3, "reca", [0.2], "PRUNED"),
            trial(4, "reca", [], "PRUNED", diverged=True),
            trial(5, "reca", [0.9], "FAIL"),
            trial(6, "reca", [0.9], "RUNNING"),
        ]
    )
    assert scores[2] == pytest.approx(0.8, abs=0.002)  # as its slow family did, not as relu
    assert scores[4] == min(scores.values()) < scores[2]
    assert scores.keys() == {0, 1, 2, 3, 4}


def test_scores_of_nought_and_one_project_to_accuracies():
    trials = [trial(0, "reca", [0, 1]), *(trial(i + 1, "reca", [i], "PRUNED") for i in (0, 1))]
    assert all(0 <= score <= 1 for score in projected_scores(trials).values())


def test_the_audit_shows_a_rung_that_ranked_the_trials_backwards(tmp_path):
    curves = [[0.5, 0.6, 0.70], [0.4, 0.7, 0.75], [0.3, 0.8, 0.80]]
    trials = [trial(i, "reca", curve) for i, curve in enumerate(curves)]
    write_study(tmp_path, [*trials, trial(3, "reca", [0.35], "PRUNED")], epochs=3, rungs=(1, 2))
    audit = load(tmp_path).pruning_audit()
    assert list(audit["correlation"]) == pytest.approx([-1, 1])
    assert list(audit["winner_rank"]) == [4, 1]
    assert (list(audit["reached"]), list(audit["pruned"])) == ([4, 3], [1, 0])
