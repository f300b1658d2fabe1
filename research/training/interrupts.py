"""Holding back Ctrl-C and SIGTERM until the loop has saved its work."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

from research.base.errors import Stopped


@contextlib.contextmanager
def held_back() -> Iterator[Callable[[], int | None]]:
    """Yields a function that gives the signal received, if any. A second Ctrl-C is not held."""
    received: list[int] = []

    def hold(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    in_main = threading.current_thread() is threading.main_thread()  # Only it may set handlers.
    before = {n: signal.signal(n, hold) for n in (signal.SIGINT, signal.SIGTERM) if in_main}
    try:
        yield lambda: next(iter(received), None)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if received:
        raise Stopped("Stopped. The same command continues.", received[0])
