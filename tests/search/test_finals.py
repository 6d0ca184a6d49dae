import pytest

from reca_search.cluster.resources import ResourcePlan
from tests.search.simulation import Killed, peak_at_beta_one


def finals_started(simulation):
    return [job for job in simulation.started if job.config.final]


def test_each_familys_best_and_every_baseline_run_on_the_same_fresh_seeds(simulation):
    trials = simulation.run(plan=ResourcePlan("cpu", 3, 1))
    (finals,) = simulation.folder.read_rounds()
    by_name = {finalist.name: finalist for finalist in finals.finalists}
    assert list(by_name) == ["relu", "prelu (neuron)", "reca", "rrelu"]
    assert trials[by_name["reca"].trial].value == max(t.value or 0 for t in trials)
    assert by_name["reca"].reference == by_name["rrelu"].reference == by_name["relu"].key
    assert sorted(job.config.seed for job in finals_started(simulation)) == [1] * 4 + [2] * 4
    assert {trial.config.seed for trial in trials} == {0}


def test_more_seeds_run_only_the_missing_ones_and_count_as_another_look(simulation):
    simulation.run()
    simulation.started.clear()
    simulation.run()
    assert (simulation.started, len(simulation.folder.read_rounds())) == ([], 1)
    simulation.run({"finals.seeds": 3})
    assert [job.config.seed for job in simulation.started] == [3] * 4
    assert [each.seeds for each in simulation.folder.read_rounds()] == [(1, 2), (1, 2, 3)]


def test_a_round_that_was_cut_short_is_no_look(simulation):
    simulation.run({"finals.seeds": 0})
    with pytest.raises(Killed):
        simulation.run(kill_after=simulation.epochs + 15)
    assert len(simulation.folder.missing(simulation.folder.read_rounds()[-1])) == 6
    simulation.run({"finals.seeds": 3})
    (finals,) = simulation.folder.read_rounds()
    assert (finals.seeds, simulation.folder.missing(finals)) == ((1, 2, 3), [])


def test_a_finalist_meets_the_reference_on_its_own_model(simulation):
    def score(config, epoch):
        suits = (config.activation.family == "reca") == (config.model.name == "resnet")
        return 0.5 + 0.3 * suits

    models = ["small_cnn", {"resnet": {"depth": [8, 14]}}]
    simulation.run({"model": models, "search.trials": 20}, score=score)
    finalists = {f.key: f for f in simulation.folder.read_rounds()[-1].finalists}
    candidates = [f for f in finalists.values() if f.role == "candidate"]
    assert {f.config.model.name for f in candidates} == {"small_cnn", "resnet"}
    for candidate in candidates:
        reference = finalists[candidate.reference]
        assert (reference.contender, reference.config.model) == ("relu", candidate.config.model)
    assert len({f.name for f in finalists.values()}) == len(finalists) == 6


def test_a_baseline_brings_its_own_tuned_learning_rate(simulation):
    def score(config, epoch):
        return (
            0.9
            if (config.recipe.learning_rate == 0.3) == (config.activation.family == "relu")
            else 0.5
        )

    simulation.run({"training.learning_rate": [0.1, 0.3]}, score=score)
    finalists = simulation.folder.read_rounds()[-1].finalists
    rates = {f.name: f.config.recipe.learning_rate for f in finalists}
    assert rates == {"relu": 0.3, "prelu (neuron)": 0.1, "reca": 0.1, "rrelu": 0.1}


def test_a_diverged_seed_is_recorded_and_not_run_again(simulation):
    def score(config, epoch):
        return "diverged" if config.seed == 2 else peak_at_beta_one(config, epoch)

    simulation.run(score=score)
    simulation.run()
    (finals,) = simulation.folder.read_rounds()
    runs = [simulation.folder.read_final(finals.finalists[0], seed) for seed in finals.seeds]
    assert ([run.diverged for run in runs], len(finals_started(simulation))) == ([False, True], 8)


def test_roles_follow_an_activation_between_the_space_and_the_baselines(simulation):
    simulation.run({"space": {"swish": {}}, "baselines": ["elu"]})
    trials = simulation.run({"space": {"elu": {}}, "baselines": ["swish"]})
    assert {t.contender: t.role for t in trials} == {"elu": "candidate", "swish": "baseline"}
    swish, elu = simulation.folder.read_rounds()[-1].finalists
    assert (swish.role, elu.role, elu.reference) == ("baseline", "candidate", swish.key)
