import random
from collections import Counter
from dataclasses import replace
from statistics import mean

import optuna
import pytest

from reca_search import load
from reca_search.cluster.resources import ResourcePlan
from reca_search.config.reading import read_study
from reca_search.config.space import allot
from reca_search.search import asha
from reca_search.search.sampler import Sampler
from reca_search.store.optuna_view import connect
from tests.analysis.simulated import DATA, history
from tests.search.simulation import Killed, Simulation, peak_at_beta_one

NO_FINALS = {"finals.seeds": 0}


def as_optuna_reads(simulation):
    return optuna.load_study(study_name=None, storage=connect(simulation.folder.database))


def at_rung(curve, rivals):
    epoch = len(curve)
    return (curve[-1], 0), [(rival[epoch - 1], 0) for rival in rivals if len(rival) >= epoch]


def outline(trials):
    return [(t.number, t.config, t.state, t.curve) for t in trials]


def test_baselines_go_first_and_no_family_is_starved_or_repeated(simulation):
    trials = simulation.run(NO_FINALS, plan=ResourcePlan("cpu", 3, 1))
    assert [t.contender for t in trials[:4]] == ["relu", "prelu (neuron)", "reca", "rrelu"]
    shares = {"relu": 1, "prelu (neuron)": 1, "rrelu": 2, "reca": 8}
    assert Counter(t.contender for t in trials) == shares == allot(read_study(simulation.file))
    assert len({repr(t.config) for t in trials}) == 12


def test_baselines_and_each_familys_first_trials_are_never_pruned(simulation):
    trials = simulation.run(NO_FINALS, plan=ResourcePlan("cpu", 8, 1))
    paper = {"alpha": 0.5, "beta": 0.05, "delta": 0.05, "granularity": "channel", "l2": 1e-7}
    assert trials[2].config.activation.settings.items() >= paper.items()
    assert [t.state for t in trials[:4]] == ["COMPLETE"] * 4
    assert [t.state for t in trials if t.contender == "reca"][:3] == ["COMPLETE"] * 3
    assert any(t.state == "PRUNED" and t.curve[0] > trials[2].curve[0] for t in trials)


def test_optuna_reads_what_we_read(simulation):
    trials = simulation.run(NO_FINALS)
    study = as_optuna_reads(simulation)
    assert {t.state for t in trials} == {"COMPLETE", "PRUNED"}
    assert study.metric_names == ["validation top-1"]
    for ours, theirs in zip(trials, study.trials, strict=True):
        assert (theirs.state.name, theirs.params) == (ours.state, ours.params)
        assert theirs.intermediate_values == dict(enumerate(ours.curve, start=1))
        assert theirs.value == ours.curve[-1]
        assert len(ours.curve) in ((6,) if ours.state == "COMPLETE" else (1, 3))
        assert bool(theirs.user_attrs["reason"]) == (ours.state == "PRUNED")
    assert set(trials[2].params) == {"activation", "reca.beta", "reca.granularity"}


def test_the_rung_rule_is_optunas_successive_halving():
    generator = random.Random(0)
    study = optuna.create_study(
        direction="maximize", pruner=optuna.pruners.SuccessiveHalvingPruner(1, 3)
    )
    curves, verdicts = [], Counter()
    for _ in range(150):
        trial, curve = study.ask(), []
        for epoch in range(1, 10):
            curve.append(round(generator.random(), 1))
            trial.report(curve[-1], epoch)
            stopped = epoch in (1, 3, 9) and not asha.passes(*at_rung(curve, curves), 3)
            assert stopped == trial.should_prune()
            if stopped:
                break
        verdicts[len(curve)] += 1
        curves.append(curve)
        study.tell(trial, state=optuna.trial.TrialState.PRUNED)
    assert verdicts.keys() == {1, 3, 9}


def test_the_forecast_of_epochs_matches_searches_over_random_curves():
    generator, totals = random.Random(0), []
    for _ in range(100):
        curves = []
        for _ in range(30):
            curve = [generator.random() for _ in range(20)]
            rungs = (2, 6) if len(curves) >= asha.SPARED else ()
            stops = [rung for rung in rungs if not asha.passes(*at_rung(curve[:rung], curves), 3)]
            curves.append(curve[: min(stops, default=20)])
        totals.append(sum(map(len, curves)))
    assert asha.expected_epochs(30, 20, (2, 6), 3) == pytest.approx(mean(totals), rel=0.08)


def test_a_space_of_choices_is_used_up_without_a_repeat(simulation):
    space = {"prelu": {"granularity": ["layer", "channel", "neuron"], "slope": [0, 0.1, 0.2, 0.25]}}
    space["prelu"]["learning_rate"] = "shared"
    trials = simulation.run({"space": space, "search.trials": 50} | NO_FINALS)
    # One of the family's twelve is a baseline already.
    assert len(trials) == len({repr(t.config) for t in trials}) == 13


def test_baselines_get_an_equal_share_to_tune_shared_settings(simulation):
    shared = {"training.learning_rate": {"low": 0.01, "high": 1, "log": True}}
    trials = simulation.run(shared | NO_FINALS)
    assert set(Counter(t.contender for t in trials).values()) == {3}
    assert len({t.params["training.learning_rate"] for t in trials}) == 9  # each starts from 0.1


def test_a_region_that_diverges_is_tried_less(simulation):
    study = read_study(simulation.file, {"space.rrelu": None, "baselines": []})
    late = []
    for seed in range(4):
        sampler = Sampler(study.changed("search", seed=seed), DATA.metric)
        for number in range(40):
            trial = sampler.propose(number)
            diverges = trial.params["reca.beta"] > 1
            late += [diverges] * (number >= 15)
            # Flat elsewhere, so that only the divergence can steer.
            ended = {"state": "PRUNED", "diverged": True} if diverges else {"state": "COMPLETE"}
            sampler.learn(replace(trial, history=history([] if diverges else [0.5]), **ended))
    assert mean(late) < 0.38  # by chance it is 0.5, give or take 0.05


def test_a_diverged_trial_is_pruned_with_its_reason_and_is_never_a_finalist(simulation):
    def score(config, epoch):
        wild = config.activation.settings.get("granularity") == "channel"
        return ("diverged" if epoch == 2 else 0.99) if wild else peak_at_beta_one(config, epoch)

    diverged = [t for t in simulation.run(score=score) if t.diverged]
    assert {(t.state, t.reason, t.curve) for t in diverged} == {("PRUNED", "diverged!", (0.99,))}
    finalists = simulation.folder.read_contest().finalists
    assert not {f.trial for f in finalists} & {t.number for t in diverged}


@pytest.mark.parametrize("seed", range(3))
def test_a_study_killed_again_and_again_ends_like_one_left_alone(simulation, tmp_path, seed):
    (tmp_path / "alone").mkdir()
    alone = Simulation(tmp_path / "alone")
    longer = {"search.trials": 18}  # so that TPE takes over from random draws
    alone.run(longer)
    generator, kills = random.Random(seed), 0
    while True:
        try:
            simulation.run(longer, kill_after=simulation.epochs + generator.randint(1, 25))
            break
        except Killed:
            kills += 1
    assert kills > 3
    assert outline(simulation.trials) == outline(alone.trials)
    assert simulation.folder.read_contest() == alone.folder.read_contest()
    assert simulation.epochs <= alone.epochs + kills  # a checkpoint every other epoch


def test_more_trials_run_only_the_missing_ones_against_the_earlier_rungs(simulation):
    before = simulation.run(NO_FINALS)
    simulation.started.clear()
    after = simulation.run({"search.trials": 14} | NO_FINALS, score=lambda config, epoch: 0.5)
    assert after[:12] == before
    assert [job.trial for job in simulation.started] == [12, 13]
    assert [(t.state, len(t.curve)) for t in after[12:]] == [("PRUNED", 1)] * 2


def test_a_wider_space_keeps_the_history(simulation):
    before = simulation.run(NO_FINALS)
    wider = {
        "search.trials": 24,
        "space.reca.granularity": ["layer", "neuron", "channel"],
        "space.reca.beta": {"low": 0, "high": 9},
        "space.reca.l2": {"low": 1e-9, "high": 1e-3, "log": True},
        "space.gelu": {},
        "space.prelu": {"slope": [0.1, 0.2]},
    }
    after = simulation.run(wider | NO_FINALS)
    assert outline(after[:12]) == outline(before)
    assert after[2].params["reca.l2"] == 1e-7
    assert {"gelu", "prelu"} < {t.contender for t in after[12:]}
    assert max(t.params.get("reca.beta", 0) for t in after) > 2
    assert [t.params for t in as_optuna_reads(simulation).trials] == [t.params for t in after]


def test_a_shared_rate_is_no_value_on_the_axis_of_a_searched_one(simulation):
    simulation.run({"search.trials": 5, "baselines": ["reca"]} | NO_FINALS)
    own = {"space.reca.learning_rate": {"low": 1e-4, "high": 1e-2, "log": True}}
    trials = simulation.run(own | {"baselines": ["reca"], "search.trials": 8} | NO_FINALS)
    rates = [t.params.get("reca.learning_rate") for t in trials]
    assert (rates[:6], len({*rates[6:]} - {None})) == ([None] * 5 + [pytest.approx(1e-3)], 2)
    assert [t.params for t in as_optuna_reads(simulation).trials] == [t.params for t in trials]
    assert "reca.learning_rate" in load(simulation.folder.path).trials


def test_a_narrower_space_keeps_the_history_but_takes_its_finalists_from_within(simulation):
    before = simulation.run()
    after = simulation.run({"space.reca.beta": 1.9, "search.trials": 13})
    assert outline(after[:12]) == outline(before)
    finalists = {f.name: f for f in simulation.folder.read_contest().finalists}
    assert finalists["reca"].config.activation.settings["beta"] == 1.9


def test_out_of_time_each_contender_still_gets_a_trial_and_the_finals(simulation):
    trials = simulation.run({"search.time_budget": "0.001s"})
    assert [t.state for t in trials] == ["COMPLETE"] * 4
    assert load(simulation.folder.path).verdict


def test_only_each_contenders_best_trial_keeps_its_weights(simulation):
    trials = simulation.run({"search.trials": 30} | NO_FINALS, plan=ResourcePlan("cpu", 4, 1))
    finished = sorted((t for t in trials if t.value), key=lambda t: (t.value, -t.number))
    best = {t.contender: t.number for t in finished}
    assert len(finished) > len(best)
    kept = simulation.folder.path.rglob("*.safetensors")
    assert {(int(path.parent.name), path.stem) for path in kept} == {
        (number, name) for number in best.values() for name in ("weights", "learned")
    }


def test_where_scores_tie_the_validation_loss_decides_at_rungs_and_among_finalists(simulation):
    def at_chance(config, epoch):
        return {"top1": 0.1, "loss": 2 + abs(config.activation.settings.get("beta", 0) - 1)}

    trials = [t for t in simulation.run({"search.trials": 20}, at_chance) if t.contender == "reca"]
    assert sum(t.state == "PRUNED" for t in trials) >= len(trials) // 3
    nearest = min(trials, key=lambda t: abs(t.params["reca.beta"] - 1))
    finalists = {f.name: f for f in simulation.folder.read_contest().finalists}
    assert finalists["reca"].trial == nearest.number > trials[0].number
    assert simulation.folder.trial(nearest.number).weights.exists()
