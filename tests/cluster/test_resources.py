import os
import subprocess
import sys

import pytest

from reca_search import InputError
from reca_search.cluster.resources import GIB, Node, ResourcePlan, plan, this_machine
from reca_search.config.study import Resources

LAPTOP = Node(cores=8, gpus=0, memory=16 * GIB)
SERVER = Node(cores=32, gpus=2, memory=256 * GIB, gpu_memory=24 * GIB)


def asking(device="auto", parallel=None, threads=None):
    return Resources(device, parallel, None, 60, threads)


@pytest.mark.parametrize(
    ("resources", "nodes", "gib", "runs", "expected"),
    [
        (asking(), [LAPTOP], 1, 64, ResourcePlan("cpu", 8, 1)),
        (asking(), [LAPTOP], 1, 2, ResourcePlan("cpu", 2, 4)),
        (asking(threads=3), [LAPTOP], 1, 64, ResourcePlan("cpu", 2, 3)),
        (asking(), [LAPTOP], 6, 64, ResourcePlan("cpu", 2, 4)),
        (asking(parallel=3), [LAPTOP], 1, 64, ResourcePlan("cpu", 3, 2)),
        (asking(parallel=3), [LAPTOP, LAPTOP], 1, 64, ResourcePlan("cpu", 3, 4)),
        (asking(), [SERVER], 1, 64, ResourcePlan("cuda", 8, 1, per_card=4)),
        (asking(), [SERVER, LAPTOP], 9, 64, ResourcePlan("cuda", 4, 1, per_card=2)),
        (asking(parallel=2), [SERVER], 1, 64, ResourcePlan("cuda", 2, 1, per_card=1)),
        (asking("cpu"), [SERVER], 1, 64, ResourcePlan("cpu", 32, 1)),
    ],
)
def test_trials_fill_the_cores_and_cards_that_memory_allows(resources, nodes, gib, runs, expected):
    assert plan(resources, nodes, gib * GIB, runs) == expected


@pytest.mark.parametrize("per_card", range(1, 33))
def test_exactly_the_stated_number_of_shares_fits_a_card(per_card):
    share = ResourcePlan("cuda", per_card, 1, per_card).gpu_share
    assert per_card * round(share * 10_000) <= 10_000 < (per_card + 1) * round(share * 10_000)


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
    program = f"{prelude}; from reca_search.cores import usable_cores; print(usable_cores())"
    printed = subprocess.check_output([sys.executable, "-c", program], env=os.environ | environment)
    assert int(printed) == 1


def test_memory_follows_slurms_allotment(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1024")
    assert this_machine(asking("cpu")).memory == GIB
