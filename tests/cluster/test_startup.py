import os
import subprocess
import sys

import pytest

from reca_search import InputError
from reca_search.cluster import startup
from reca_search.cluster.resources import GIB, Node

UNDER_A_LIMIT = """
import psutil
from reca_search import InputError
from reca_search.cluster import startup
from reca_search.cluster.resources import Node

process = psutil.Process()
for mebibytes in (300, 800):
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + mebibytes * 2**20, -1))
    try:
        with startup.local(Node(1, 0, 2**36)):
            import ray.tune

            print(ray.get(ray.remote(lambda: "a worker ran").remote()))
    except InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_ray_fits_a_limit_on_address_space_or_names_it():
    program = [sys.executable, "-c", UNDER_A_LIMIT]
    refused, ran = subprocess.check_output(program, text=True, timeout=300).splitlines()
    assert (refused.split(" leaves ")[0], ran) == ("`ulimit -v`", "a worker ran")


def test_a_temporary_folder_that_cannot_be_made_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path / "file/ray"))
    with pytest.raises(InputError, match=r"file/ray.*RAY_TMPDIR"), startup.local(Node(1, 0, GIB)):
        pass


def test_ray_takes_the_amd_cards_that_slurm_names(monkeypatch):
    def cards_that_ray_sees(**_):
        from ray._private.accelerators import AMDGPUAcceleratorManager

        raise LookupError(*AMDGPUAcceleratorManager.get_current_process_visible_accelerator_ids())

    with startup.contained() as ray:
        monkeypatch.setattr(ray, "init", cards_that_ray_sees)
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "4,6")
    with pytest.raises(LookupError) as seen, startup.local(Node(1, 2, GIB)):
        pass
    assert seen.value.args == ("0", "1")
    assert "HIP_VISIBLE_DEVICES" not in os.environ
