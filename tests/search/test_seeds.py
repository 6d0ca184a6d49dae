"""Which comparisons get more seeds, and what may and may not change a verdict."""

import random

import pytest

from reca_search import load
from reca_search.cluster.resources import ResourcePlan
from tests.search.simulation import Killed, Simulation

STUDY = {"space": {"elu": {}, "selu": {}}, "baselines": ["relu"], "finals.seeds": "auto"}
STEADY = [0.004, -0.004, 0.0, 0.004, -0.004]  # an SD of 0.4 points


def gaining(noise=1, **gains):
    """Each activation's test score departs from relu's by its gain, give or take the noise."""

    def score(config, epoch):
        family = config.activation.family
        luck = 0.05 * random.Random(config.seed).random()
        own = noise * STEADY[(config.seed + len(family)) % 5] * (family != "relu")
        return 0.7 + gains.get(family, 0) + luck + own

    return score


def rows(simulation):
    verdict = load(simulation.folder.path).verdict
    return {(c.candidate, c.baseline): dict(c) for c in (*verdict, *verdict.comparisons)}


def outline(simulation):
    return {pair: (row["outcome"], row["seeds"]) for pair, row in rows(simulation).items()}


def seeds_run(simulation):
    table = load(simulation.folder.path).final_ranking()
    return dict(zip(table["finalist"], table["seeds"], strict=True))


def test_only_a_comparison_that_more_seeds_may_settle_gets_them(simulation):
    families = {"space": {"elu": {}, "selu": {}, "tanh": {}}, "finals.margin": 0}
    simulation.run(STUDY | families, gaining(elu=0.006, selu=-0.1))
    found = outline(simulation)
    assert found["elu", "relu"] == ("better", 10)
    assert found["selu", "relu"] == ("worse", 5)
    assert seeds_run(simulation)["selu"] == 5


def test_without_a_baseline_the_candidates_get_more_seeds_against_each_other(simulation):
    simulation.run(STUDY | {"baselines": []}, gaining(noise=3, elu=0.025))
    assert seeds_run(simulation) == {"elu": 10, "selu": 10}
    assert "95% interval" in str(load(simulation.folder.path).verdict)


def test_candidates_that_both_diverge_are_not_equivalent(simulation):
    simulation.run(STUDY, lambda config, epoch: "diverged" if config.final else 0.7)
    assert outline(simulation)["elu", "selu"][0] == "unclear"


def test_a_hopeless_comparison_stops(simulation):
    simulation.run(STUDY | {"space": {"elu": {}}}, gaining(noise=10))
    assert outline(simulation) == {("elu", "relu"): ("unclear", 5)}


def test_more_seeds_show_equivalence(simulation):
    simulation.run(STUDY | {"space": {"elu": {}}}, gaining(noise=2))
    assert outline(simulation) == {("elu", "relu"): ("equivalent", 10)}
    assert "elu is equivalent to relu, to within ±1: 0.0 points" in str(
        load(simulation.folder.path).verdict
    )


def test_a_command_that_trains_nothing_changes_nothing(simulation):
    score, eight = gaining(elu=0.005), STUDY | {"finals.seeds": 8}
    simulation.run(eight, score)
    before = rows(simulation)
    assert (before["elu", "relu"]["outcome"], before["elu", "relu"]["seeds"]) == ("better", 8)
    simulation.started.clear()
    for overrides in (STUDY | {"finals.seeds": 5}, STUDY, STUDY | {"finals.seeds": 0}, eight):
        simulation.run(overrides, score)
        assert (simulation.started, rows(simulation)) == ([], before)


def test_another_baseline_or_another_order_changes_no_comparison(simulation):
    def score(config, epoch):
        rates = {"swish": 0.2, "elu": 0.2}
        off = config.recipe.learning_rate != rates.get(config.activation.family, 0.1)
        top1 = gaining(3, elu=0.015, swish=0.003)(config, epoch) - 0.05 * off
        return {"top1": top1, "loss": 1 - top1}

    tuned = STUDY | {"finals.tune": True}
    simulation.run(tuned, score)
    before = rows(simulation)
    simulation.run(tuned | {"baselines": ["relu", "swish"]}, score)
    added = rows(simulation)
    assert added.items() > before.items()
    simulation.started.clear()
    simulation.run(tuned | {"baselines": ["swish", "relu"]}, score)
    assert (simulation.started, rows(simulation)) == ([], added)
    assert {c.baseline for c in load(simulation.folder.path).verdict} == {"swish"}


@pytest.mark.parametrize(
    "first", [{"finals.seeds": 1}, {"space": {}}], ids=["one seed", "baselines"]
)
def test_a_start_that_tested_nothing_spends_nothing(simulation, tmp_path, first):
    (tmp_path / "at once").mkdir()
    at_once, score = Simulation(tmp_path / "at once"), gaining(elu=0.006)
    at_once.run(STUDY, score)
    simulation.run(STUDY | first, score)
    simulation.run(STUDY, score)
    assert rows(simulation) == rows(at_once)
    assert len(rows(at_once)) == 3


@pytest.mark.parametrize(("runs", "counted"), [(9, True), (5, False)])
def test_a_candidate_with_a_test_score_counts_among_the_tests(simulation, tmp_path, runs, counted):
    (tmp_path / "fresh").mkdir()
    fresh, score = Simulation(tmp_path / "fresh"), gaining(selu=0.01)
    first, second = ({"space": {name: {}}, "finals.seeds": 5} for name in ("elu", "selu"))
    fresh.run(STUDY | second, score)
    with pytest.raises(Killed):
        simulation.run(STUDY | first, score, kill_after=(2 + runs) * 6)
    simulation.run(STUDY | first | {"space": {"elu": {}, "selu": {}}, "finals.seeds": 0}, score)
    simulation.run(STUDY | second, score)
    p = [rows(each)["selu", "relu"]["p"] for each in (simulation, fresh)]
    assert p[0] == pytest.approx(p[1] * (2 if counted else 1))


def test_a_look_that_was_cut_short_is_planned_anew_and_the_last_verdict_stands(simulation):
    one, score = STUDY | {"space": {"elu": {}}, "finals.seeds": 3}, gaining()
    simulation.run(one, score)
    before = rows(simulation)
    with pytest.raises(Killed):
        simulation.run(one | {"finals.seeds": 500}, score, kill_after=simulation.epochs + 12)
    assert rows(simulation) == before
    assert "992 more runs may change" in str(load(simulation.folder.path).verdict)
    simulation.run(one | {"finals.seeds": 4}, score)
    assert [(row["seeds"], row["look"]) for row in rows(simulation).values()] == [(4, 2)]


def test_kills_and_more_workers_change_no_look(simulation, tmp_path):
    (tmp_path / "alone").mkdir()
    alone, score = Simulation(tmp_path / "alone"), gaining(2, elu=0.007)
    plan = STUDY | {"finals.seeds": {"low": 3, "high": 9}}
    alone.run(plan, score, ResourcePlan("cpu", 4, 1))
    for _ in range(8):
        with pytest.raises(Killed):
            simulation.run(plan, score, kill_after=simulation.epochs + 13)
    simulation.run(plan, score)
    assert rows(simulation) == rows(alone)
    assert max(row["look"] for row in rows(alone).values()) == 3


def test_the_studys_time_budget_leaves_time_for_the_finals_and_can_be_raised(simulation):
    # An epoch reports one second, so a run takes six, and the clock itself hardly moves.
    study = {"finals.seeds": "auto", "baselines": ["relu"], "space.rrelu": None}
    score = gaining(reca=0.005)
    assert len(simulation.run(study | {"time_budget": "50s"}, score)) == 2
    assert outline(simulation) == {("reca", "relu"): ("unclear", 5)}
    assert len(simulation.run(study | {"time_budget": "90s"}, score)) == 2
    assert outline(simulation) == {("reca", "relu"): ("better", 10)}
    assert len(simulation.run(study | {"time_budget": "1h"}, score)) == 12
