"""Fits Ray under `ulimit -v`, which counts all that a process reserves, used or not."""

import ctypes
import platform

import psutil

from reca_search.errors import InputError

# glibc reserves 64 MiB for each of Ray's many threads, and Arrow, which Tune imports, 1 GiB.
_FRUGAL = {"MALLOC_ARENA_MAX": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
_M_ARENA_MAX = -8  # from malloc.h
_RAY_MIB = 700  # what Ray and Tune then add to the driver


def free_address_space() -> int | None:
    """The bytes that the limit leaves this process, if there is a limit."""
    process = psutil.Process()
    limit = process.rlimit(psutil.RLIMIT_AS)[0] if psutil.LINUX else -1
    return max(0, limit - process.memory_info().vms) if limit >= 0 else None


def reserve_less(free: int) -> dict[str, str]:
    """Make this process reserve less, and return the environment in which new ones do."""
    if free < _RAY_MIB * 2**20:
        raise InputError(
            f"`ulimit -v` leaves {free // 2**20} MiB of address space, and Ray needs {_RAY_MIB} "
            "beside what torch has reserved; raise that limit, or lift it"
        )
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    return _FRUGAL
