"""Settings that affect the whole process. Commands turn them on, and library calls do not."""

import ctypes
import logging
import sys
import warnings

from research.base.log import LOGGER

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # From malloc.h.
_REUSED_BYTES = 2**28
_configured = False


def configure_process() -> None:
    """Sets up this process as the commands do. Call it before JAX's first computation.

    It prints messages and progress on standard error, and hides the noise of Pillow and Orbax.
    It also allows later calls to tune glibc's allocator, to keep compiled programs in the cache
    folder, and to present the CPU as several JAX devices.
    """
    global _configured
    ignore_pillow_warnings()
    if _configured:
        return
    _configured = True
    LOGGER.addHandler(_StandardError())
    LOGGER.setLevel(logging.INFO)
    LOGGER.propagate = False
    # Orbax logs the errors that it also raises, and once more for each array that it abandons.
    logging.getLogger("absl").addFilter(lambda record: record.levelno >= logging.CRITICAL)
    logging.getLogger("asyncio").addFilter(lambda record: "orbax" not in record.getMessage())
    earlier = sys.unraisablehook
    sys.unraisablehook = lambda e: str(e.exc_value) == "Event loop is closed" or earlier(e)


def is_configured() -> bool:
    """Whether `configure_process` was called, so that process-wide settings may be changed."""
    return _configured


def ignore_pillow_warnings() -> None:
    """The decoder has its own size limit, and it reads images with malformed EXIF tags."""
    warnings.filterwarnings("ignore", "Image size .* decompression bomb")
    warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")


def use_one_heap() -> None:
    """With glibc's heap for each thread, freed memory piles up while data is streamed."""
    _mallopt(_M_ARENA_MAX, 1)


def reuse_freed_memory() -> None:
    """Asks glibc to keep large blocks. Otherwise each call of a jitted function faults in pages."""
    use_one_heap()
    _mallopt(_M_MMAP_THRESHOLD, _REUSED_BYTES)
    _mallopt(_M_TRIM_THRESHOLD, 2 * _REUSED_BYTES)


def _mallopt(parameter: int, value: int) -> None:
    if not _configured or sys.platform != "linux":
        return
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(parameter, value)


class _StandardError(logging.Handler):
    """Looks up `sys.stderr` for each message, because a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)
