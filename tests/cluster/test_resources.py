import os
import subprocess
import sys
from dataclasses import replace

import pytest

from reca_search import InputError, limits
from reca_search.cluster.cards import Card
from reca_search.cluster.resources import GIB, Node, ResourcePlan, plan, this_machine
from reca_search.cluster.seats import Seats
from reca_search.config.study import Resources

LAPTOP = Node(cores=8, gpus=0, memory=16 * GIB)
SERVER = Node(cores=32, gpus=2, memory=256 * GIB, gpu_memory=24 * GIB)


def asking(device="auto", parallel=None, threads=None):
    return Resources(
        device=device, parallel=parallel, address=None, checkpoint_seconds=60, threads=threads
    )


@pytest.mark.parametrize(
    ("resources", "nodes", "gib", "runs", "expected"),
    [
        (asking(), [LAPTOP], 1, 64, ResourcePlan("cpu", 8, 1)),
        (asking(), [LAPTOP], 1, 2, ResourcePlan("cpu", 2, 4)),
        (asking(threads=3), [LAPTOP], 1, 64, ResourcePlan("cpu", 2, 3)),
        (asking(), [LAPTOP], 6, 64, ResourcePlan("cpu", 2, 4)),
        (asking(parallel=3), [LAPTOP], 1, 64, ResourcePlan("cpu", 3, 2)),
        (asking(parallel=3), [LAPTOP, LAPTOP], 1, 64, ResourcePlan("cpu", 3, 4)),
        (asking("cpu"), [SERVER], 1, 64, ResourcePlan("cpu", 32, 1)),
    ],
)
def test_trials_fill_the_cores_and_cards_that_memory_allows(resources, nodes, gib, runs, expected):
    assert plan(resources, nodes, gib * GIB, runs) == expected


@pytest.mark.parametrize(
    ("resources", "server", "gib", "runs", "compiles", "expected"),
    [
        # Expected: trials, the threads of each, the most on a card, cards, and taking turns.
        (asking(), {}, 1, 64, False, (2, 8, 1, 2, False)),
        (asking(), {}, 1, 64, True, (4, 8, 2, 2, True)),
        (asking(), {}, 1, 2, True, (2, 8, 1, 2, False)),
        (asking(), {"cores": 12, "gpus": 8}, 1, 64, True, (12, 1, 2, 8, True)),
        (asking(), {"gpu_memory": 3 * GIB}, 1, 64, True, (2, 8, 1, 2, False)),
        (asking(), {"memory": 12 * GIB, "gpus": 4}, 1, 64, True, (3, 1, 1, 3, False)),
        (asking(), {"memory": 20 * GIB}, 1, 64, True, (4, 2, 2, 2, True)),
        (asking(parallel=8), {}, 1, 64, False, (8, 4, 4, 2, False)),
    ],
)
def test_cards_are_shared_only_to_hide_compiling_and_as_memory_allows(
    resources, server, gib, runs, compiles, expected
):
    found = plan(resources, [replace(SERVER, **server), LAPTOP], gib * GIB, runs, compiles)
    assert (
        found.parallel,
        found.threads,
        found.per_card,
        found.cards,
        found.take_turns,
    ) == expected


def test_a_card_that_others_have_filled_is_named_before_any_trial(monkeypatch):
    cards = [Card((9, 0), 70 * GIB), Card((7, 5), GIB)]
    monkeypatch.setattr("reca_search.cluster.resources.find_cards", lambda: cards)
    machine = this_machine(asking())
    assert plan(asking(), [machine], 0, 64).capability == (7, 5)
    with pytest.raises(InputError, match=r"1\.0 free .* CUDA_VISIBLE_DEVICES"):
        plan(asking(), [machine], GIB, 64)


@pytest.mark.parametrize("per_card", range(2, 17))
def test_a_card_gets_a_second_trial_only_once_each_has_a_first(per_card):
    planned, seats = ResourcePlan("cuda", 3 * per_card, 1, per_card), Seats()
    for trial in "abc":
        seats.give(trial, first := seats.share(planned))
    assert seats.share(planned) is None
    for trial in "abc":
        seats.placed(trial)
    later = seats.share(planned)
    assert 2 * first > 1 >= round(first + (per_card - 1) * later, 4)
    assert first + per_card * later > 1
    seats.leave("b")
    assert seats.share(planned) == first


@pytest.mark.parametrize(
    ("resources", "gib", "words"),
    [
        (asking("cuda"), 1, "asks for cuda, but 0 GPUs"),
        (asking(parallel=9), 1, r"9 trials at once .* 8 are available"),
        (asking(), 100, r"100\.5 GiB .* there are 16\.0"),
    ],
)
def test_asking_for_more_than_there_is_names_both(resources, gib, words):
    with pytest.raises(InputError, match=words):
        plan(resources, [LAPTOP], gib * GIB, 64)


@pytest.mark.parametrize(
    ("prelude", "environment"),
    [
        ("import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", {}),
        ("pass", {"SLURM_CPUS_PER_TASK": "1"}),
    ],
)
def test_cores_follow_the_job_and_not_the_host(prelude, environment):
    program = f"{prelude}; from reca_search.limits import usable_cores; print(usable_cores())"
    printed = subprocess.check_output([sys.executable, "-c", program], env=os.environ | environment)
    assert int(printed) == 1


@pytest.mark.parametrize(
    "environment",
    [
        {"SLURM_MEM_PER_NODE": "1024"},
        {"SLURM_MEM_PER_CPU": "1024", "SLURM_CPUS_PER_TASK": "1"},
        {"SLURM_MEM_PER_GPU": "512", "SLURM_GPUS_ON_NODE": "2"},
    ],
)
def test_memory_follows_slurms_allotment(environment, monkeypatch):
    for variable, value in environment.items():
        monkeypatch.setenv(variable, value)
    assert this_machine(asking("cpu")).memory == GIB


VERSION_1 = {
    "membership": "4:memory:/slurm/job/step\n2:cpu,cpuacct:/slurm/job/step\n1:pids:/other\n0::/",
    "memory/slurm/job/step/memory.limit_in_bytes": 2**63 - 4096,
    "memory/slurm/job/memory.limit_in_bytes": GIB,
    "memory/other/memory.limit_in_bytes": 1,
    "cpu/slurm/job/step/cpu.cfs_quota_us": -1,
    "cpu/slurm/job/step/cpu.cfs_period_us": 100_000,
    "cpu/slurm/job/cpu.cfs_quota_us": 250_000,
    "cpu/slurm/job/cpu.cfs_period_us": 100_000,
}
VERSION_2 = {
    "membership": "0::/slurm/job/step",
    "slurm/job/step/memory.max": "max",
    "slurm/job/memory.max": GIB,
    "slurm/memory.max": 2 * GIB,
    "slurm/job/step/cpu.max": "max 100000",
    "slurm/cpu.max": "250000 100000",
}
CONTAINER = {"membership": "0::/seen/from/the/host", "memory.max": GIB, "cpu.max": "3000 1000"}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2, CONTAINER])
def test_the_tightest_of_nested_cgroups_holds(files, tmp_path, monkeypatch):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr(limits.joblib, "cpu_count", lambda: 192)
    assert this_machine(asking("cpu")) == Node(cores=3, gpus=0, memory=GIB)
