from collections import Counter

from reca_search import load
from reca_search.cluster.resources import ResourcePlan
from tests.search.simulation import peak_at_beta_one, rates_of


def finals_started(simulation):
    return [job for job in simulation.started if job.config.final]


def test_each_familys_best_and_every_baseline_run_on_the_same_fresh_seeds(simulation):
    trials = simulation.run(plan=ResourcePlan("cpu", 3, 1))
    finals = simulation.folder.read_contest()
    by_name = {finalist.name: finalist for finalist in finals.finalists}
    assert list(by_name) == ["relu", "prelu (neuron)", "reca", "rrelu"]
    assert trials[by_name["reca"].trial].value == max(t.value or 0 for t in trials)
    assert finals.reference(by_name["reca"]) == by_name["relu"]
    assert sorted(job.config.seed for job in finals_started(simulation)) == [1] * 4 + [2] * 4
    assert {trial.config.seed for trial in trials} == {0}


def test_more_seeds_run_only_the_missing_ones_and_count_as_another_look(simulation):
    simulation.run()
    simulation.started.clear()
    simulation.run({"finals.seeds": 3})
    assert [job.config.seed for job in simulation.started] == [3] * 4
    assert {(c.seeds, c.look) for c in load(simulation.folder.path).verdict} == {(3, 2)}


def test_each_level_gets_its_share_of_trials_and_is_tested_against_the_others(simulation):
    def score(config, epoch):
        level = config.activation.settings.get("granularity")
        # Per neuron starts last and ends first.
        start, end = {"layer": (0.9, 0.7), "neuron": (0.2, 0.9)}.get(level, (0.8, 0.8))
        return (end if epoch == 6 else start) + config.activation.settings.get("beta", 0) / 1000

    levels = {"space.reca.granularity": ["layer", "channel", "neuron"], "finals.by": "Granularity"}
    trials = simulation.run(
        levels | {"search.trials": 22, "baselines": ["relu"], "space.rrelu": None}, score
    )
    own = [(t.params["reca.granularity"], t.state) for t in trials if t.contender == "reca"]
    assert Counter(level for level, _ in own) == {"layer": 7, "channel": 7, "neuron": 7}
    assert ("neuron", "COMPLETE") in own[3:]
    assert "PRUNED" in {state for _, state in own}
    results = load(simulation.folder.path)
    assert {(c.candidate, c.outcome, c.baseline) for c in results.comparisons} == {
        ("reca per layer", "worse", "reca per channel"),
        ("reca per layer", "worse", "reca per neuron"),
        ("reca per channel", "worse", "reca per neuron"),
    }
    assert "reca per channel loses to reca per neuron by" in str(results.verdict)
    assert [*results.verdict.headlines] == ["reca per neuron"]


def test_a_lucky_accuracy_with_a_poor_loss_does_not_make_a_finalist(simulation):
    top1_and_loss = {0: (0.5, 1.5), 1: (0.6, 1.2), 2: (0.71, 1.1), 3: (0.7, 0.9)}

    def score(config, epoch):
        top1, loss = top1_and_loss[config.activation.settings.get("beta", 0)]
        return {"top1": top1, "loss": loss}

    simulation.run({"space": {"reca": {"beta": [0, 1, 2, 3]}}, "search.grace_epochs": 9}, score)
    assert simulation.folder.read_contest().finalists[-1].config.activation.settings["beta"] == 3


def test_a_finalist_meets_the_reference_on_its_own_model(simulation):
    def score(config, epoch):
        suits = (config.activation.family == "reca") == (config.model.name == "resnet")
        return 0.5 + 0.3 * suits

    models = ["small_cnn", {"resnet": {"depth": [8, 14]}}]
    simulation.run({"model": models, "search.trials": 20}, score=score)
    contest = simulation.folder.read_contest()
    finalists = {f.key: f for f in contest.finalists}
    candidates = [f for f in finalists.values() if f.role == "candidate"]
    assert {f.config.model.name for f in candidates} == {"small_cnn", "resnet"}
    for candidate in candidates:
        reference = contest.reference(candidate)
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
    assert rates_of(simulation) == {"relu": 0.3, "prelu (neuron)": 0.1, "reca": 0.1, "rrelu": 0.1}


def test_a_diverged_seed_is_recorded_and_not_run_again(simulation):
    def score(config, epoch):
        return "diverged" if config.seed == 2 else peak_at_beta_one(config, epoch)

    simulation.run(score=score)
    simulation.run()
    finals = simulation.folder.read_contest()
    runs = [simulation.folder.read_final(finals.finalists[0], seed) for seed in (1, 2)]
    assert ([run.diverged for run in runs], len(finals_started(simulation))) == ([False, True], 8)


def test_roles_follow_an_activation_between_the_space_and_the_baselines(simulation):
    simulation.run({"space": {"swish": {}}, "baselines": ["elu"]})
    trials = simulation.run({"space": {"elu": {}}, "baselines": ["swish"]})
    assert {t.contender: t.role for t in trials} == {"elu": "candidate", "swish": "baseline"}
    assert [(c.candidate, c.baseline) for c in load(simulation.folder.path).verdict] == [
        ("elu", "swish")
    ]
