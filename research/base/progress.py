"""Progress: a bar on a terminal, and otherwise occasional log messages."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from research.base import hosts, log, process

_SECONDS_BETWEEN_LINES = 10
_ONE_BAR = threading.Lock()


@contextlib.contextmanager
def progress(
    title: str, total: int, always: bool = False, done: int = 0
) -> Iterator[Callable[[int], None]]:
    """Yields `advance(count)`. With `always`, the progress is shown even under `log.quiet`."""
    if (log.is_quiet() and not always) or not hosts.is_main_process():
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
            log.info(f"{title}: {done:,} of {total:,}")

    with _bar() as bar:
        if bar:
            task = bar.add_task(title, total=total, completed=done)
        yield advance
    log.info(f"{title}: {done - before:,} in {time.monotonic() - start:.1f} s")


@contextlib.contextmanager
def _bar() -> Iterator[Progress | None]:
    """None in a log, or while another bar is shown."""
    if not (process.is_configured() and sys.stderr.isatty() and _ONE_BAR.acquire(blocking=False)):
        yield None
        return
    label = TextColumn("{task.description}", markup=False)
    parts = label, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    try:
        with Progress(*parts, console=Console(stderr=True), transient=True) as bar:
            yield bar
    finally:
        _ONE_BAR.release()
