"""Arrays kept on disk between runs. Losing an entry costs time and nothing else."""

import contextlib
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import xxhash

from research.base import hosts, log
from research.base.paths import atomic_write, cache_folder

MAX_BYTES = 16 * 2**30
_DAMAGE = (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile)

Arrays = dict[str, Any]


def cached(
    key: str, compute: Callable[[], Arrays], worth_keeping: Callable[[Arrays], bool]
) -> Arrays:
    """`compute()`, or what it gave before. The key must cover all that it depends on.

    If any host lacks it, they all compute it.
    """
    path = cache_folder() / "images" / f"{_name(key)}.npz"
    arrays = {}
    with contextlib.suppress(*_DAMAGE), path.open("rb") as file, np.load(file) as entry:
        arrays = dict(entry)  # The archive's checksums catch a damaged entry.
        path.touch()
    if not all(hosts.gather(bool(arrays))) and worth_keeping(arrays := compute()):
        _keep(path, arrays)
    return arrays


def source_of(*modules: ModuleType) -> str:
    """For a key, so that an edit to the code that computes an entry makes a new one."""
    return "".join(Path(module.__file__ or "").read_text("utf-8") for module in modules)


def recall(key: str, digests: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Places in `digests`, which are sorted and distinct, and the features remembered for them."""
    for path in (cache_folder() / "features").glob(f"{_name(key)}-*.npz"):
        with contextlib.suppress(*_DAMAGE), path.open("rb") as file, np.load(file) as entry:
            own = entry["digests"]
            places = np.searchsorted(digests, own).clip(max=len(digests) - 1)
            if (wanted := digests[places] == own).any():
                yield places[wanted], entry["features"][wanted]
                path.touch()


def remember(key: str, digests: np.ndarray, features: np.ndarray) -> None:
    """The key must cover all that the features depend on, besides the examples."""
    name = f"{_name(key)}-{xxhash.xxh3_128_hexdigest(digests.tobytes())}.npz"
    _keep(cache_folder() / "features" / name, {"digests": digests, "features": features})


def _name(key: str) -> str:
    return xxhash.xxh3_128_hexdigest(key.encode(errors="surrogatepass"))


def _keep(path: Path, arrays: Arrays) -> None:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # The images may be private.
        with atomic_write(path, durable=False) as file:
            np.savez(file, **arrays)
        _drop_least_used(path.parent)
    except OSError as error:
        log.warning(f"Could not write to the cache in {path.parent}: {error.strerror}.")


def _drop_least_used(folder: Path) -> None:
    entries = [(path.stat(), path) for path in folder.glob(f"*{'[0-9a-f]' * 32}.npz*")]
    entries.sort(key=lambda entry: -entry[0].st_mtime_ns)
    sizes = np.cumsum([status.st_size for status, _ in entries])
    for size, (_, path) in zip(sizes[1:], entries[1:], strict=True):
        if size > MAX_BYTES:
            path.unlink(missing_ok=True)
