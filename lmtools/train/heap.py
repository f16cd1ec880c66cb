"""Keeping freed memory for the next update on a CPU.

glibc hands it back to the system as soon as it can, so each update would fault all its pages in again.
"""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_ON_THE_HEAP = 1 << 25  # the most that glibc allows
_NEVER = -1


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Does nothing without glibc, or if the user has tuned its allocator."""
    is_tuned = "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "") or any(
        name.startswith(("MALLOC_TRIM", "MALLOC_MMAP")) for name in os.environ
    )
    if is_tuned or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_ON_THE_HEAP)
    libc.mallopt(_M_TRIM_THRESHOLD, _NEVER)
    try:
        yield
    finally:
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _LARGEST_ON_THE_HEAP)  # where glibc's own adjustment ends up
        libc.malloc_trim(0)
