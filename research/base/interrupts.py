"""Holding back Ctrl-C and SIGTERM until work has been saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from research.base import hosts
from research.base.errors import Stopped

_received: list[int] = []


def pending() -> int:
    """The signal that is being held back, or 0."""
    return _received[0] if _received else 0


def stop_the_rest() -> None:
    """After a failure in one thread, has the others save and stop as if by a signal."""
    _received.append(signal.SIGTERM)


def answer(message: str = "Stopped.", elsewhere: int = 0) -> None:
    """Raises `Stopped` if a signal is being held back, here or on another host."""
    if number := elsewhere or pending():
        raise Stopped(f"{message} The same command continues the run.", number)


@contextlib.contextmanager
def held_back() -> Iterator[None]:
    """A second Ctrl-C is not held. Only the main thread can hold signals, and does so for all."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {number: signal.signal(number, _hold) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
        answer(elsewhere=max(hosts.gather(pending())))
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        _received.clear()


def _hold(number: int, _: object) -> None:
    if number == signal.SIGINT and number in _received:
        raise KeyboardInterrupt
    _received.append(number)
