"""How many cores this job may use."""

import os

import joblib


def usable_cores() -> int:
    """Those left by the affinity mask, the cgroup's quota and SLURM's allotment."""
    allotted = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE")
    cores: int = joblib.cpu_count()
    return min(cores, int(allotted)) if allotted else cores
