"""`map` over the cores, with the results in order."""

import collections
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any

import threadpoolctl

from research.base.process import ignore_pillow_warnings


def core_count() -> int:
    """The cores that this process may use, which a scheduler may have restricted."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class _OneBlasThread:
    """A context for threads that fill the cores, under which BLAS's own would only spin.

    The limit is the process's, so it lasts until the last of overlapping users has left.
    """

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._pools: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._pools = self._pools or threadpoolctl.ThreadpoolController()
                self._limit = self._pools.limit(limits=1, user_api="blas")
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._limit.restore_original_limits()


one_blas_thread = _OneBlasThread()


def thread_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """For work that releases the interpreter lock: NumPy, XLA and image codecs."""
    workers = min(core_count(), 8)
    if workers == 1 or (isinstance(items, Sized) and len(items) == 1):
        return map(function, items)
    return _map(ThreadPoolExecutor(workers), workers, function, items)


def process_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """For work that holds the lock. Unlike multiprocessing, loky does not re-run the script."""
    import loky

    workers = min(core_count(), 16)
    if workers == 1 or multiprocessing.current_process().daemon:  # Daemons may have no children.
        return map(function, items)
    # The timeout ends workers whose parent was killed.
    pool = loky.ProcessPoolExecutor(workers, timeout=10, initializer=ignore_pillow_warnings)
    return _map(pool, workers, function, items)


def _map[Item, Result](
    pool: Executor, workers: int, function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Takes items only a little ahead of the results, so that memory stays bounded."""
    pending: collections.deque[Future[Result]] = collections.deque()
    with pool:
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > 2 * workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()
