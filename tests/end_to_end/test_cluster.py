import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pytest

import reca_search
from reca_search import load
from reca_search.cluster import startup
from reca_search.store.folder import StudyFolder
from tests.end_to_end.commands import (
    OTHER_TASKS,
    PATIENCE,
    PRIVATE_MOUNTS,
    ROOT,
    TINY,
    needs_mounts,
    trials_in,
    write_other_tasks,
)

STUDY = """
data: {dataset: digits, per_class: 60}
model: my_model.py:build
training: {epochs: 24, batch_size: 32, precision: float32}
space: {reca: {beta: {low: 0, high: 2}}}
search: {trials: 4, grace_epochs: 99}
"""


def on_a_cluster(scenario, tail, home, others=()):
    for name in ("driver", "first", "second"):
        (home / name).mkdir()
    folder = home / "driver"
    shutil.copy(ROOT / "examples/own_code/my_model.py", folder)
    (folder / "tiny.yaml").write_text(STUDY + tail)
    write_other_tasks(folder)
    program = [*PRIVATE_MOUNTS, sys.executable, Path(__file__).with_name("two_nodes.py"), scenario]
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as short:
        places = {"RAY_TMPDIR": short, "TMPDIR": folder, "RECA_SEARCH_CACHE": folder / "cache"}
        options = {"cwd": folder, "env": os.environ | places, "timeout": PATIENCE}
        done = subprocess.run([*program, *others], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads((folder / "found.json").read_text()), done.stdout


@needs_mounts
def test_every_task_runs_on_two_nodes_and_a_study_finishes_although_one_is_removed_mid_trial(
    tmp_path,
):
    tail = "finals: {seeds: 1, tune: false}\nresources: {checkpoint_seconds: 0}"
    found, printed = on_a_cluster("removal", tail, tmp_path, OTHER_TASKS)
    trials = trials_in(tmp_path / "driver/out")
    assert [(t.state, len(t.curve)) for t in trials] == [("COMPLETE", 24)] * 4
    assert f"trial {found['caught']} " in next(x for x in printed.splitlines() if "died" in x)
    assert trials[found["caught"]].worker == f"node {found['nodes'][0]}"
    folder = StudyFolder(tmp_path / "driver/out")
    assert len(load(folder.path).final_ranking()) == 2
    for node in ("first", "second"):
        copies = Counter(path.name for path in (tmp_path / node).rglob("*"))
        assert copies["images.u8"] == 1
    for name in OTHER_TASKS:
        results = load(tmp_path / "driver" / name)
        workers = {run.worker for each in results.finals.standings for run in each.runs}
        workers |= {trial.worker for trial in results.records}
        assert (len(results.verdict), workers) == (1, {f"node {n}" for n in found["nodes"]})


@needs_mounts
def test_trials_spread_over_all_cards_before_they_share_one(tmp_path):
    tail = "finals: {seeds: 0}\nresources: {parallel: 4}"
    _, printed = on_a_cluster("cards", tail, tmp_path)
    assert "4 trials at once on cuda, 2 per GPU" in printed
    cards = Counter(trial.worker.split(", ")[1] for trial in trials_in(tmp_path / "driver/out"))
    assert sorted(cards.values()) == [1, 1, 2]


def test_an_address_with_no_cluster_is_refused(tmp_path):
    (tmp_path / "tiny.yaml").write_text(TINY)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held, but not listening
        address = f"127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(reca_search.InputError, match=f"no Ray cluster at {address}"):
            reca_search.run(tmp_path / "tiny.yaml", tmp_path / "o", {"resources.address": address})


def test_a_ray_that_cannot_be_contained_is_not_started(monkeypatch):
    with startup.contained():
        from ray._private.node import Node
    monkeypatch.delattr(Node, "start_api_server")
    with pytest.raises(reca_search.StudyError, match="cannot be kept"), startup.contained():
        pass
