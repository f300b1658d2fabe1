"""Messages, through the standard `logging` module and its logger named `research`.

Commands print them on standard error. In a run on several hosts, only the main process logs
anything but errors.
"""

import contextlib
import contextvars
import logging
import re
from collections.abc import Iterator

from research.base import hosts, remote

LOGGER = logging.getLogger("research")
_quiet = contextvars.ContextVar("quiet", default=False)


def error(message: str) -> None:
    LOGGER.error(printable(message), stacklevel=2)


def warning(message: str) -> None:
    """For what the user may not expect, such as files that were left out."""
    _log(logging.WARNING, message)


def info(message: str) -> None:
    _log(logging.INFO, message)


def detail(message: str) -> None:
    """Logs at INFO for a single run, and at DEBUG for one of the many runs of a study."""
    _log(logging.DEBUG if is_quiet() else logging.INFO, message)


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Hides this thread's details and progress bars."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


def is_quiet() -> bool:
    return _quiet.get()


def printable(text: str) -> str:
    """Escapes the characters of a file name that would control a terminal or fail to encode."""
    unsafe = r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]"
    return re.sub(unsafe, lambda match: ascii(match[0])[1:-1], remote.as_urls(text))


def _log(level: int, message: str) -> None:
    if hosts.is_main_process():
        LOGGER.log(level, printable(message), stacklevel=3)
