import json
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from tests.end_to_end.commands import PROGRAM, Background, wait_until
from tests.search.simulation import peak_at_beta_one


def test_reloading_during_a_run_with_failed_trials_loses_none(simulation):
    def score(config, epoch):
        return "error" if config.activation.family == "relu" else peak_at_beta_one(config, epoch)

    simulation.run({"search.trials": 4, "finals.seeds": 0}, score)
    opener, seen = urllib.request.build_opener(urllib.request.ProxyHandler({})), []
    with Background([*PROGRAM, "dashboard", simulation.folder.path, "--port", 0]) as dashboard:
        api = dashboard.process.stdout.readline().split()[1].replace("/dashboard/", "/api/")
        with ThreadPoolExecutor(1) as driver:
            run = driver.submit(simulation.run, {"search.trials": 30, "finals.seeds": 0}, score)
            while not run.done():
                seen.append(json.load(opener.open(api))["trials"])
        # The dashboard answers from a cache for some seconds.
        wait_until(lambda: len(json.load(opener.open(api))["trials"]) == 30, 60)
    states = [trial.state for trial in run.result()]
    assert (len(states), states.count("FAIL"), states.count("RUNNING")) == (30, 1, 0)
    assert seen and all(len(trials) >= 4 for trials in seen)
