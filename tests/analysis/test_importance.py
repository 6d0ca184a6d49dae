from dataclasses import replace

import numpy as np
import pytest

from reca_search.analysis.stats.importance import estimate_importance
from tests.analysis.simulated import LOG_SCALED, PLANTED, history, planted_study, trial


def shares(trials):
    return estimate_importance(trials, LOG_SCALED).table.set_index("parameter")


def test_planted_effects_are_ranked_correctly_in_19_of_20_pruned_studies():
    studies = [planted_study(seed) for seed in range(20)]
    assert all(t.state == "PRUNED" for s in studies for t in s if t.contender == "sigmoid")
    tables = [shares(study) for study in studies]
    assert sum(list(table.index) == PLANTED for table in tables) >= 19
    for table in tables:
        assert table["share"].sum() == pytest.approx(1)
        assert table["share"].between(table["low"], table["high"]).all()
        assert table["share"]["reca.l2"] < 0.03


def test_the_trend_follows_the_planted_effect():
    trends = estimate_importance(planted_study(0), LOG_SCALED).trends
    assert trends["reca.beta"].iloc[0] - trends["reca.beta"].iloc[-1] > 0.015
    assert np.ptp(trends["reca.l2"]) < 0.005
    assert trends["activation"].idxmin() == "sigmoid"


def test_a_model_and_the_setting_that_only_it_has_are_told_apart():
    random = np.random.default_rng(0)
    trials = []
    for number in range(60):
        deep = {"model": "resnet", "model.resnet.depth": int(random.choice([8, 20, 32]))}
        params = deep if number % 2 else {"model": "small_cnn"}
        score = 0.6 + 0.05 * (number % 2) + random.normal(0, 0.005)
        trials.append(trial(number, "reca", [score], params=params))
    assert shares(trials)["share"]["model"] > 0.95


def test_a_parameter_that_makes_trials_diverge_is_important():
    random = np.random.default_rng(0)
    trials = []
    for number, (alpha, beta) in enumerate(random.random((50, 2)).tolist()):
        params = {"reca.alpha": alpha, "reca.beta": beta}
        sound = trial(number, "reca", [random.normal(0.7, 0.01)], params=params)
        diverged = replace(sound, state="PRUNED", history=history([]), diverged=True)
        trials.append(diverged if alpha > 0.6 else sound)
    assert shares(trials)["share"]["reca.alpha"] > 0.9


@pytest.mark.parametrize("spread", [0, 0.01])
def test_where_nothing_matters_it_says_so(spread):
    random = np.random.default_rng(0)
    trials = [
        trial(number, "reca", [random.normal(0.7, spread)], params={"reca.beta": random.random()})
        for number in range(30)
    ]
    assert "stands out" in estimate_importance(trials, ()).note


@pytest.mark.parametrize("count", [0, 1, 3, 12])
def test_with_too_few_trials_it_says_so(count):
    assert "Too few trials" in estimate_importance(planted_study(0, count), LOG_SCALED).note


def test_one_trial_for_each_activation_is_too_few():
    trials = [trial(number, name, [0.7 + number / 100]) for number, name in enumerate("abcdef")]
    assert "Too few trials" in estimate_importance(trials, ()).note


def test_a_parameter_of_two_trials_gets_no_interval_and_is_named():
    pair = [
        trial(64 + i, "rrelu", [0.7] * 20, params={"rrelu.width": width})
        for i, width in enumerate(["matched", "full"])
    ]
    importance = estimate_importance(planted_study(0) + pair, LOG_SCALED)
    width = importance.table.set_index("parameter").loc["rrelu.width"]
    assert (width["low"], width["high"]) == (0, 1)
    assert importance.note == "Too few trials to tell for rrelu.width."


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_one_zero_on_a_log_scale_does_not_hide_the_parameter():
    random = np.random.default_rng(0)
    trials = [trial(0, "reca", [0.7], params={"reca.l2": 0.0, "reca.beta": 0.05})]
    for number, (l2, beta) in enumerate(random.random((30, 2)).tolist(), 1):
        params = {"reca.l2": 10 ** (6 * l2 - 9), "reca.beta": beta}
        trials.append(trial(number, "reca", [random.normal(0.7 + 0.05 * l2, 0.002)], params=params))
    assert shares(trials)["share"]["reca.l2"] > 0.9
