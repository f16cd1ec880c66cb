"""Keeping gloo's event loops from taking cores that are busy.

When a message wakes one, it preempts the thread that holds the connection's lock, and then spins for that lock.
"""

import os
from contextlib import suppress
from pathlib import Path


def stop_preempting() -> None:
    """Linux lets a batch thread have its usual share of the cores, but not preempt another when it wakes."""
    for name in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # the thread has ended, or a sandbox forbids this
            thread = int(name.parent.name)
            if name.read_bytes() == b"gloo_tcp_loop\n" and os.sched_getscheduler(thread) == os.SCHED_OTHER:
                os.sched_setscheduler(thread, os.SCHED_BATCH, os.sched_param(0))
