"""A cluster on loopback whose nodes keep their files apart. Run by test_cluster.py."""

import json
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import reca_search
from reca_search.search import cluster, worker
from reca_search.study.trials import read_trials

scenario = sys.argv[1]
out = Path("out")


def on_the_cpu(order, job, plan, every):
    """The cards are pretend: Ray places by them, and the trial then trains on its core."""
    return order(job, type(plan)("cpu", plan.parallel, plan.threads, plan.per_card), every)


def remove_when_busy(nodes, node):
    def busy():
        mine = [t for t in read_trials(out / "optuna.db") if node.node_id[:8] in t.worker]
        return [t for t in mine if t.state == "RUNNING" and 3 <= len(t.curve) <= 20]

    while not (caught := busy()):
        time.sleep(0.02)
    found["caught"] = caught[0].number
    nodes.remove_node(node, allow_graceful=False)


with cluster.contained():
    from ray.cluster_utils import Cluster

    from reca_search.search import scheduling

    nodes = Cluster(enable_token_auth=False)
    quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}
    small = {"object_store_memory": 100 * 2**20, "include_dashboard": False}
    nodes.add_node(num_cpus=0, _system_config=quick, **small)
    size = {"num_cpus": 1} if scenario == "removal" else {"num_cpus": 4, "num_gpus": 2}
    added = [
        nodes.add_node(env_vars={"RECA_SEARCH_CACHE": str(Path(name).absolute())}, **size, **small)
        for name in (["first", "second"] if scenario == "removal" else ["first"])
    ]
    found = {"nodes": [node.node_id[:8] for node in added]}
    overrides = {"resources.address": nodes.address}
    try:
        if scenario == "removal":
            threading.Thread(target=remove_when_busy, args=(nodes, added[1]), daemon=True).start()
            reca_search.run("tiny.yaml", out, overrides)
        else:
            with mock.patch.object(scheduling, "Order", lambda *a: on_the_cpu(worker.Order, *a)):
                reca_search.run("tiny.yaml", out, overrides)
    finally:
        nodes.shutdown()
    Path("found.json").write_text(json.dumps(found))
