"""`map` over the cores, with the results in order."""

import collections
import ctypes
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any

import threadpoolctl

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # From malloc.h.
_REUSED_BYTES = 2**28


def core_count() -> int:
    """The cores that this process may use, which a scheduler may have restricted."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def share_freed_memory() -> None:
    """Asks glibc for one heap. With one for each thread, freed memory piles up over a stream."""
    _mallopt(_M_ARENA_MAX, 1)


def reuse_freed_memory() -> None:
    """Asks glibc to keep large blocks. Otherwise each call of a program faults in new pages."""
    share_freed_memory()
    _mallopt(_M_MMAP_THRESHOLD, _REUSED_BYTES)
    _mallopt(_M_TRIM_THRESHOLD, 2 * _REUSED_BYTES)


def _mallopt(parameter: int, value: int) -> None:
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(parameter, value)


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
    return _map(loky.ProcessPoolExecutor(workers, timeout=10), workers, function, items)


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
