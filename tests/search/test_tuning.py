import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from reca_search import load
from reca_search.cluster.resources import ResourcePlan
from reca_search.config.domains import Range
from reca_search.search.tuning import Grid, choose_rate, explore
from tests.analysis.simulated import dealt_study
from tests.search.simulation import Killed, Simulation, rates_of

TUNED = {"finals.tune": True, "baselines": ["relu"], "space": {"rrelu": {}}, "finals.seeds": 3}


def best_at(**rates):
    """All do equally well at their own best rate, by default 0.1, and worse away from it."""

    def score(config, epoch):
        steps = math.log2(config.recipe.learning_rate / rates.get(config.activation.family, 0.1))
        top1 = 0.8 - 0.01 * steps**2 + 0.001 * math.sin(config.seed)
        return {"top1": top1, "loss": 1 - top1}

    return score


def measuring(losses, asked):
    def measure(wanted):
        asked.extend(wanted)
        return [losses[rate][repeat] for rate, repeat in wanted]

    return measure


def test_an_activation_that_only_acts_as_a_larger_step_does_not_win(simulation, tmp_path):
    score = best_at(relu=0.4, rrelu=0.1)
    simulation.run(TUNED | {"training.learning_rate": 0.025}, score)
    results = load(simulation.folder.path)
    assert rates_of(simulation) == {"relu": 0.4, "rrelu": 0.1}
    assert (results.verdict[0].outcome, results.verdict[0].difference) == ("equivalent", 0)
    assert "at tuned learning rates of 0.1 and 0.4" in results.verdict.sentences[0]
    assert "0.4 for relu and 0.1 for rrelu" in results.methods
    tried = results.tuning().groupby("finalist")["learning_rate"].unique()
    assert list(tried["relu"]) == [0.0125, 0.025, 0.05, 0.1, 0.2, 0.4, 0.8]

    simulation.run(TUNED | {"training.learning_rate": 0.025, "finals.tune": False}, score)
    (sentence,) = load(simulation.folder.path).verdict.sentences
    assert "rrelu beats relu" in sentence
    assert "at a shared learning rate of 0.025" in sentence


def test_no_run_is_repeated_across_stages_and_none_is_pruned(simulation):
    simulation.run({"finals.tune": True}, best_at(), ResourcePlan("cpu", 4, 1))
    configs = [repr(job.config) for job in simulation.started]
    assert len(configs) == len(set(configs))
    # Two further rates for each of four finalists, and a second seed for the reference's best two.
    assert [run.state for run in simulation.folder.read_tuning()] == ["COMPLETE"] * (4 * 2 + 2)


def test_a_study_without_finals_does_not_tune(simulation):
    simulation.run(TUNED | {"finals.seeds": 0}, best_at())
    assert all(job.trial is not None for job in simulation.started)


def test_the_grid_extends_four_times_at_most_and_the_verdict_says_so(simulation):
    simulation.run(TUNED, best_at(rrelu=12.8))
    assert rates_of(simulation) == {"relu": 0.1, "rrelu": 3.2}
    notes = load(simulation.folder.path).verdict.notes
    assert [note.split(";")[0] for note in notes] == [
        "rrelu did best at the highest learning rate that it tried, 3.2"
    ]


def test_a_baseline_that_diverges_at_the_studys_rate_is_tuned_down(simulation):
    def score(config, epoch):
        wild = config.activation.family == "relu" and config.recipe.learning_rate > 0.03
        return "diverged" if wild else best_at()(config, epoch)

    simulation.run(TUNED, score)
    assert rates_of(simulation) == {"relu": 0.025, "rrelu": 0.1}


def test_every_finalist_is_tuned_alike_on_the_model_of_its_comparison(simulation):
    def score(config, epoch):
        deep = config.model.name == "resnet20"
        scores = best_at(relu=0.4 if deep else 0.1, swish=0.05, rrelu=0.2)(config, epoch)
        return scores | {
            "top1": scores["top1"] + 0.1 * (deep and "width" in config.activation.settings)
        }

    models = {"model": ["small_cnn", "resnet20"], "baselines": ["relu", "swish"]}
    simulation.run(TUNED | models | {"search.trials": 4, "baselines": ["relu"]}, score)
    simulation.run(TUNED | models | {"search.trials": 5}, score)
    swish = [t.config.model.name for t in simulation.trials if t.contender == "swish"]
    finalists = simulation.folder.read_contest().finalists
    assert (swish, {f.config.model.name for f in finalists}) == (["small_cnn"], {"resnet20"})
    assert rates_of(simulation) == {"relu": 0.4, "swish": 0.05, "rrelu": 0.2}


@pytest.mark.parametrize("tune", [False, True])
def test_a_listed_rate_that_starts_slowly_is_pruned_for_no_one(simulation, tune):
    def score(config, epoch):
        top1 = 0.6 if config.recipe.learning_rate < 0.8 else 0.9 if epoch == 6 else 0.2
        return {"top1": top1, "loss": 1 - top1}

    listed = {"training.learning_rate": [0.01, 0.05, 0.1, 0.2, 0.8], "search.trials": 24}
    simulation.run(listed | {"finals.tune": tune}, score)
    assert set(rates_of(simulation).values()) == {0.8}


def test_killed_again_and_again_it_ends_like_a_parallel_study_left_alone(simulation, tmp_path):
    (tmp_path / "alone").mkdir()
    alone, score = Simulation(tmp_path / "alone"), best_at(relu=0.4, rrelu=0.05)
    alone.run(TUNED, score, ResourcePlan("cpu", 5, 1))
    for _ in range(12):
        with pytest.raises(Killed):
            simulation.run(TUNED, score, kill_after=simulation.epochs + 7)
    simulation.run(TUNED, score)
    assert simulation.folder.read_contest() == alone.folder.read_contest()


@pytest.mark.parametrize(
    ("domain", "searched", "first", "count"),
    [
        ((0.1,), 0.1, (0.05, 0.1, 0.2), 11),
        ((0.3, 0.01), 0.3, (0.01, 0.3), 2),
        (Range(0.01, 0.32, log=True), 0.3, (0.08, 0.16, 0.32), 6),
        (Range(0.1, 0.144), 0.1, (0.1, 0.12, 0.144), 3),
    ],
)
def test_the_grid_keeps_within_a_studys_list_or_range(domain, searched, first, count):
    grid = Grid.of(domain, searched)
    assert (grid.first, len(grid.rates)) == (pytest.approx(first), count)


def test_flat_losses_extend_nothing():
    asked = []
    explore(Grid.of((1,), 1), measuring({rate: [1] for rate in (0.5, 1, 2)}, asked))
    assert len(asked) == 3


@pytest.mark.parametrize(("again", "chosen"), [(1.1, 1), (1.3, 2)])
def test_the_references_rate_is_left_only_for_one_that_wins_on_two_seeds(again, chosen):
    losses = {0.5: [2], 1: [1.0, again], 2: [1.5, 1.2]}
    first = {rate: each[0] for rate, each in losses.items()}
    assert choose_rate(first, measuring(losses, []), reference=2) == chosen


def test_one_lucky_run_does_not_outweigh_the_trend():
    losses = {1: 1.2, 2: 0.99, 4: 1.0, 8: 1.0, 16: 1.3}
    assert choose_rate(losses, measuring({}, []), reference=4) == 4


def test_a_rate_that_blows_up_without_nan_does_not_hide_the_best_one_beside_it():
    losses = {1: [1.0, 1.0], 2: [0.8, 0.8], 4: [0.6, 0.6], 8: [1e4]}
    first = {rate: each[0] for rate, each in losses.items()}
    assert [choose_rate(first, measuring(losses, []), rate) for rate in (None, 1)] == [4, 4]


def test_on_real_scores_two_identical_contenders_are_seldom_called_different():
    path = Path(__file__).parents[2] / "benchmarks/scores/rates.csv"
    runs, random = (
        pd.read_csv(path).pivot(index="seed", columns="setting"),
        np.random.default_rng(0),
    )
    losses, scores = runs["validation_loss"].to_numpy(), runs["test_top1"].to_numpy()
    assert np.mean([dealt_study(losses, scores, 1, random)[0] for _ in range(2000)]) <= 0.07
