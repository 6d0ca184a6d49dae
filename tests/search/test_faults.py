from contextlib import suppress

import pytest

from reca_search import StudyError, load
from reca_search.cluster.resources import ResourcePlan
from tests.search.simulation import Killed, peak_at_beta_one


def failing(family, outcome, from_epoch=1):
    def score(config, epoch):
        hit = config.activation.family == family and epoch >= from_epoch
        return outcome if hit else peak_at_beta_one(config, epoch)

    return score


def test_a_worker_that_keeps_dying_is_retried_a_bounded_number_of_times(simulation):
    trials = simulation.run({"finals.seeds": 0}, score=failing("relu", "death", from_epoch=3))
    assert [job.trial for job in simulation.started].count(0) == 4
    assert (trials[0].state, trials[0].reason) == ("FAIL", "its worker died, 4 times")
    assert len(trials) == 12


def test_the_same_error_stops_the_study_and_the_next_run_mends_it(simulation):
    with pytest.raises(StudyError, match="3 runs failed in the same way: error!"):
        simulation.run(score=failing("reca", "error"))
    failed = [trial for trial in simulation.trials if trial.state == "FAIL"]
    assert (len(failed), len(simulation.trials)) == (3, 7)
    trials = simulation.run()
    assert (len(trials), {t.state for t in trials}) == (12, {"COMPLETE", "PRUNED"})
    assert [trials[t.number].config for t in failed] == [t.config for t in failed]
    assert not list(simulation.folder.path.rglob("error.txt"))


def test_fewer_trials_share_a_card_that_runs_out_of_memory(simulation):
    def score(config, epoch):
        crowded = simulation.scheduler.running and any(
            each.plan.per_card > 2 and each.job.config == config
            for each in simulation.scheduler.running.values()
        )
        return "out of memory" if crowded else peak_at_beta_one(config, epoch)

    trials = simulation.run(score=score, plan=ResourcePlan("cuda", 8, 1, per_card=4))
    assert simulation.scheduler.plan == ResourcePlan("cuda", 4, 1, per_card=2)
    assert {trial.state for trial in trials} == {"COMPLETE", "PRUNED"}


def test_a_trial_too_large_for_a_whole_card_fails_and_leaves_the_finals_open(simulation):
    overrides = {"finals.seeds": 1}
    trials = simulation.run(
        overrides, failing("relu", "out of memory"), ResourcePlan("cuda", 2, 1, 2)
    )
    assert (trials[0].state, len(simulation.scheduler.failed_later)) == ("FAIL", 1)
    assert load(simulation.folder.path).finals.missing == 1


def test_trials_that_always_fail_do_not_block_later_runs(simulation):
    def score(config, epoch):
        broken = config.activation.settings.get("beta", 0) > 1.2
        return "error" if broken else peak_at_beta_one(config, epoch)

    for _ in range(9):
        with suppress(StudyError):
            simulation.run({"search.trials": 24}, score)
    failed = [t.number for t in simulation.trials if t.state == "FAIL"]
    assert len(simulation.trials) == 24
    assert len(failed) > 3
    assert load(simulation.folder.path).verdict

    simulation.started.clear()
    simulation.run({"search.trials": 25, "space.reca.beta": {"low": 0, "high": 1.2}}, score)
    assert [job.trial for job in simulation.started if job.trial] == [24]


def test_an_unfinished_trial_that_left_the_space_is_closed(simulation):
    with pytest.raises(Killed):
        simulation.run(kill_after=14)
    assert (simulation.trials[2].contender, simulation.trials[2].state) == ("reca", "RUNNING")
    trials = simulation.run({"space.reca": None})
    assert [t.state for t in trials].count("RUNNING") == 0
    assert (trials[2].state, len(trials[2].curve)) == ("FAIL", 2)
