"""A cluster on loopback whose nodes have no folder in common. Run by test_cluster.py."""

import ctypes
import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from unittest import mock

import reca_search
from reca_search.cluster import startup, worker
from reca_search.store.folder import StudyFolder

CLONE_NEWNS = 0x20000

scenario = sys.argv[1]
out = Path("out")


def on_the_cpu(order, job, plan, *more):
    """The cards are pretend: Ray places by them, and the trial then trains on its core."""
    return order(job, replace(plan, device="cpu", take_turns=True), *more)


def add_apart(nodes, name, **options):
    """Add a node from a thread to which the driver's folders and the other node's look empty."""
    assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0
    own = out.absolute().parent.parent / name
    for folder in own.parent.iterdir():
        if folder != own:
            subprocess.run(["mount", "-t", "tmpfs", "none", folder], check=True)
    os.chdir(own)
    with mock.patch("signal.signal"):  # which only the main thread may call
        return nodes.add_node(env_vars={"RECA_SEARCH_CACHE": str(own)}, **options)


def remove_when_busy(nodes, node):
    def busy():
        mine = [t for t in StudyFolder(out).read_trials() if node.node_id[:8] in t.worker]
        return [t for t in mine if t.state == "RUNNING" and 3 <= len(t.curve) <= 10]

    while not (caught := busy()):
        time.sleep(0.02)
    found["caught"] = caught[0].number
    nodes.remove_node(node, allow_graceful=False)


with startup.contained():
    from ray.cluster_utils import Cluster

    from reca_search.cluster import tuner

    nodes = Cluster(enable_token_auth=False)
    quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}
    small = {"object_store_memory": 100 * 2**20, "include_dashboard": False}
    nodes.add_node(num_cpus=0, _system_config=quick, **small)
    size = {"num_cpus": 1} if scenario == "removal" else {"num_cpus": 4, "num_gpus": 3}
    names = ["first", "second"] if scenario == "removal" else ["first"]
    threads = [ThreadPoolExecutor(1) for _ in names]  # kept, as a node ends with its thread
    added = [
        thread.submit(add_apart, nodes, name, **size, **small).result()
        for thread, name in zip(threads, names, strict=True)
    ]
    found = {"nodes": [node.node_id[:8] for node in added]}
    overrides = {"resources.address": nodes.address}
    try:
        if scenario == "removal":
            for name in sys.argv[2:]:
                reca_search.run(f"{name}.yaml", name, overrides | {"resources.parallel": 2})
            threading.Thread(target=remove_when_busy, args=(nodes, added[1]), daemon=True).start()
            reca_search.run("tiny.yaml", out, overrides)
        else:
            with mock.patch.object(tuner, "Order", lambda *a: on_the_cpu(worker.Order, *a)):
                reca_search.run("tiny.yaml", out, overrides)
    finally:
        nodes.shutdown()
    Path("found.json").write_text(json.dumps(found))
