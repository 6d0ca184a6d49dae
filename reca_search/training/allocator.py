"""Tells glibc's allocator that a training process will need its memory again."""

import ctypes
import platform
from functools import cache

# From malloc.h.
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_MAX = -1, -2, -4


@cache
def keep_freed_memory() -> None:
    """Otherwise large tensors go back to the system, and every step faults their pages in anew."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        # Other threads than the main one allocate from heaps of 64 MiB, kept only if padding is.
        mallopt(_M_TOP_PAD, 2**26)
