from contextlib import contextmanager, suppress
from dataclasses import replace

import pytest

from reca_search import StudyError, load, run
from reca_search.cluster import resources, startup
from reca_search.cluster.resources import GIB, Node, ResourcePlan
from reca_search.config.reading import read_study
from reca_search.search import check, preflight
from reca_search.search.scheduler import Scheduler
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


def test_a_study_on_old_cards_is_in_float16_and_each_run_records_its_step(simulation, monkeypatch):
    goes_on = Scheduler.goes_on
    monkeypatch.setattr(
        Scheduler, "goes_on", lambda self, job, got: goes_on(self, job, replace(got, step="graph"))
    )
    trials = simulation.run(plan=ResourcePlan("cuda", 1, 1, 1, capability=(7, 5)))
    assert {(t.config.recipe.precision, t.step) for t in trials} == {("float16", "graph")}


SMALL = {
    "data": {"dataset": "digits", "per_class": 20},
    "model": "small_cnn",
    "space": {"reca": {"granularity": ["layer", "channel"], "beta": {"low": 0, "high": 1}}},
    "baselines": ["relu"],
}


@pytest.mark.parametrize(("epochs", "compiled"), [(4, False), (500, True)])
def test_check_announces_compiling_and_counts_each_kind_of_network(monkeypatch, epochs, compiled):
    monkeypatch.setattr(resources, "this_machine", lambda _: Node(2, 1, 64 * GIB, 16 * GIB))
    monkeypatch.setattr(check, "seconds_per_epoch", lambda *_: 1.0)
    monkeypatch.setattr(check, "seconds_to_prepare", lambda *_: 30.0)
    monkeypatch.setattr(check.torch, "set_num_threads", lambda _: None)
    lines = []
    check.describe(read_study(SMALL, {"training.epochs": epochs}), lines.append)
    for words in ("2 per GPU", "Compiling each family", "compiling 90 s"):
        assert (words in "\n".join(lines)) == compiled


def test_ray_starts_before_the_model_is_checked_and_again_if_fewer_trials_fit(
    monkeypatch, tmp_path
):
    events = []

    @contextmanager
    def local(machine, plan):
        events.append(plan.parallel)
        if plan.parallel < 4:
            raise Killed
        yield
        events.append("stopped")

    monkeypatch.setattr(startup, "local", local)
    monkeypatch.setattr(resources, "this_machine", lambda _: Node(4, 0, 16 * GIB))
    monkeypatch.setattr(preflight, "most_bytes", lambda *_: events.append("checked") or 6 * GIB)
    with pytest.raises(Killed):
        run(SMALL, tmp_path / "out", quiet=True)
    assert events == [4, "checked", "stopped", 2]
