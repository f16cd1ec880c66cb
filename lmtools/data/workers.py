"""Converting blocks on all cores, in order and in bounded memory."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import islice
from typing import Any, TypeVar

from lmtools.errors import UsageError

T = TypeVar("T")

_ALONE = 8  # blocks that are converted before any worker starts: small inputs need none
_MOST_WORKERS = 16  # more would wait for the one process that reads
_work: Any = None


def allowed_cores() -> int:
    """Under a scheduler, those of this job rather than of the machine."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _start(work: Callable[[Any], Any]) -> None:
    global _work
    _work = work
    gc.freeze()  # a collection would write to every object of the parent's, and so copy its page
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def end_with_parent() -> None:
        """An orphan would hold the cache's lock for ever."""
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


def _call(block: Any) -> Any:
    return _work(block)


def map_in_order(work: Callable[[Any], T], blocks: Iterable[Any]) -> Iterator[T]:
    """`map`. Blocks and results must pickle; what else `work` changes may be lost."""
    # Only a fork starts quickly: any other worker would import the recipe, and torch with it.
    count, blocks = min(allowed_cores(), _MOST_WORKERS) if sys.platform == "linux" else 1, iter(blocks)
    yield from map(work, islice(blocks, _ALONE if count > 1 else None))
    if count == 1:
        return
    pending: deque[Future] = deque()
    try:
        with ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _start, (work,)) as pool:
            for block in blocks:
                pending.append(pool.submit(_call, block))
                if len(pending) > 2 * count:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)
    except BrokenProcessPool:
        raise UsageError("a process that converted the data was killed, perhaps for want of memory.") from None
