"""How many cores and how much memory this job may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import joblib
import psutil

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
_MEMORY_FILES = ("memory.max", "memory.high", "memory.limit_in_bytes")


def cgroup_limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in the named files, for this process's cgroup and each above it that sets them.

    SLURM and systemd put their limits on nested groups; only a container has them at the root.
    """
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        root = _CGROUPS / controller if controllers else _CGROUPS  # version 1, or version 2
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            with suppress(OSError):
                words = " ".join((root / folder / name).read_text() for name in names).split()
                if all(word.isdigit() for word in words):  # no limit is "max" or -1
                    yield [int(word) for word in words]


def usable_cores() -> int:
    """Those left by the affinity mask, the cgroups' quotas and SLURM's allotment."""
    quotas = [
        *cgroup_limits("cpu", "cpu.max"),
        *cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    limits: list[int] = [joblib.cpu_count()]
    limits += [math.ceil(quota / period) for quota, period in quotas]
    if allotted := os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE"):
        limits.append(int(allotted))
    return min(limits)


def usable_memory() -> int:
    """The least of the machine's memory, the cgroups' limits and SLURM's allotment."""
    limits = [psutil.virtual_memory().total]
    limits += [limit for name in _MEMORY_FILES for (limit,) in cgroup_limits("memory", name)]
    allotted = {
        "SLURM_MEM_PER_NODE": 1,
        "SLURM_MEM_PER_CPU": usable_cores(),
        "SLURM_MEM_PER_GPU": int(os.environ.get("SLURM_GPUS_ON_NODE") or 1),
    }
    for variable, times in allotted.items():
        if mebibytes := int(os.environ.get(variable) or 0):
            limits.append(mebibytes * times * 2**20)
    return int(min(limits))
