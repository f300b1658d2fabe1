"""Messages and progress on standard error: bars on a terminal, plain lines in a log."""

import contextlib
import contextvars
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from research.base import hosts, remote

_SECONDS_BETWEEN_LINES = 10
_ONE_BAR = threading.Lock()
_quiet = contextvars.ContextVar("quiet", default=False)


def printable(text: str) -> str:
    """Escapes what a file name could hold that would steer a terminal or fail to encode."""
    unsafe = r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]"
    return re.sub(unsafe, lambda match: ascii(match[0])[1:-1], remote.as_urls(text))


def say(message: str, on_any_host: bool = False) -> None:
    if on_any_host or hosts.leads():
        print(printable(message), file=sys.stderr, flush=True)


def remark(message: str) -> None:
    """As `say`, for what one run among many may keep to itself."""
    if not _quiet.get():
        say(message)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Silences this thread's remarks and progress."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


@contextlib.contextmanager
def progress(
    title: str, total: int, always: bool = False, done: int = 0
) -> Iterator[Callable[[int], None]]:
    """Yields `advance(count)`. Long work that runs share is shown `always`, even `quietly`."""
    if (_quiet.get() and not always) or not hosts.leads():
        yield lambda count: None
        return
    start = last_line = time.monotonic()
    before = done

    def advance(count: int) -> None:
        nonlocal done, last_line
        done += count
        if bar:
            bar.advance(task, count)
        elif done < total and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            say(f"{title}: {done:,} of {total:,}")

    with _bar() as bar:
        if bar:
            task = bar.add_task(title, total=total, completed=done)
        yield advance
    say(f"{title}: {done - before:,} in {time.monotonic() - start:.1f} s")


@contextlib.contextmanager
def _bar() -> Iterator[Progress | None]:
    """None in a log, or while another bar is shown."""
    if not (sys.stderr.isatty() and _ONE_BAR.acquire(blocking=False)):
        yield None
        return
    label = TextColumn("{task.description}", markup=False)
    parts = label, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    try:
        with Progress(*parts, console=Console(stderr=True), transient=True) as bar:
            yield bar
    finally:
        _ONE_BAR.release()
