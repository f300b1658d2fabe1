"""Folders on object storage, worked on in a local copy that is pushed at each point worth keeping.

A bucket has no renames, appends or locks, which a run folder relies on. What it has is objects
that are whole or absent. So `result.json` goes last, and nothing is deleted before all is sent.
"""

import atexit
import contextlib
import functools
import itertools
import os
import re
import shutil
import tempfile
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from research.base.errors import BusyError, UserError

_URL = re.compile(r"([a-z][a-z0-9]+)://+(.+?)/*")
_OWNER, _LAST = ".owner", "result.json"

_known: dict[Path, tuple[int, int]] = {}  # The size and time of each copy when it last matched.
_owned: dict[Path, bytes] = {}
_lock = threading.RLock()


def is_url(name: object) -> bool:
    return isinstance(name, str) and bool(_URL.fullmatch(name)) and not name.startswith("file:")


def local(name: str | os.PathLike[str]) -> Path:
    """A path as it is. For a URL, a copy that lasts as long as this process."""
    if not (parts := _URL.fullmatch(os.fspath(name))):
        return Path(name).expanduser()
    if parts[1] == "file":
        return Path("/", parts[2])
    if ".." in parts[2].split("/"):
        raise UserError(f"{name} contains `..`. Give the URL without it.")
    path = _copies() / parts[1] / parts[2]
    if not path.exists():
        pull(path)
    return path


def unused(url: str) -> str:
    """The first of `URL`, `URL-2` and so on that holds nothing."""
    url = url.rstrip("/")
    for name in itertools.chain([url], (f"{url}-{n}" for n in itertools.count(2))):
        with _storage(name) as (system, key):
            if not system.find(key):
                break
    return name


def as_urls(text: str) -> str:
    """With each copy named as the user knows it."""
    if not _copies.cache_info().currsize:
        return text
    return re.sub(re.escape(f"{_copies()}/") + r"(\w+)/", r"\1://", text)


def pull(path: Path, steps: bool = False) -> None:
    """Fetches what is there. Step checkpoints come and go, and only a run's writer needs them."""
    if not (url := _url(path)):
        return
    with _lock, _storage(url) as (system, key):
        for found in system.find(key):
            file = path / (name := found.removeprefix(key).lstrip("/"))
            is_step = re.search(r"(^|/)checkpoints/(\d+|refit|damaged)/", name)
            is_odd = name.endswith(("/", _OWNER)) or ".." in name.split("/")
            if is_odd or (is_step and not steps) or (file in _known and "checkpoints/" in name):
                continue
            file.parent.mkdir(parents=True, exist_ok=True)
            try:
                system.get_file(found, str(file))
                _known[file] = _stamp(file)
            except FileNotFoundError:  # Its writer has just replaced it.
                file.unlink(missing_ok=True)


def take(folder: Path) -> None:
    """Makes this process the folder's writer. An earlier one stops at its next push."""
    if url := _url(folder):
        _owned[folder] = uuid.uuid4().hex.encode()
        with _storage(url) as (system, key):
            system.pipe_file(f"{key}/{_OWNER}", _owned[folder])
        pull(folder, steps=not (folder / _LAST).exists())


def push(path: Path) -> None:
    """Sends what has changed in this folder, or in the run folder that it is part of."""
    folder = next((owned for owned in (path, *path.parents) if owned in _owned), path)
    if not (url := _url(folder)):
        return
    with _lock, _storage(url) as (system, key):
        if folder in _owned and system.cat_file(f"{key}/{_OWNER}") != _owned[folder]:
            _forget(folder)  # Or a push of its study would send it.
            raise BusyError(f"Another process has taken over {url}, so this one stops.")
        files = [f for f in folder.rglob("*") if f.is_file() and not f.name.startswith(".")]
        for file in sorted(files, key=lambda file: file.name == _LAST):
            if _known.get(file) != (stamp := _stamp(file)):
                system.put_file(str(file), f"{key}/{file.relative_to(folder).as_posix()}")
                _known[file] = stamp
        for file in [file for file in _known if file.is_relative_to(folder) and not file.exists()]:
            with contextlib.suppress(FileNotFoundError):
                system.rm_file(f"{key}/{file.relative_to(folder).as_posix()}")
            del _known[file]


def discard() -> None:
    if _copies.cache_info().currsize:
        _forget(_copies())


def _forget(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    for paths in (_known, _owned):
        for path in [path for path in paths if path.is_relative_to(folder)]:
            del paths[path]


@functools.cache
def _copies() -> Path:
    atexit.register(discard)
    return Path(tempfile.mkdtemp(prefix="research-"))


def _url(path: Path) -> str | None:
    return url if (url := as_urls(str(path))) != str(path) else None


def _stamp(file: Path) -> tuple[int, int]:
    return (status := file.stat()).st_size, status.st_mtime_ns


@contextlib.contextmanager
def _storage(url: str) -> Iterator[tuple[Any, str]]:
    import fsspec

    try:
        system, key = fsspec.url_to_fs(url)
        system.invalidate_cache()
        yield system, key.rstrip("/")
    except UserError:
        raise
    except Exception as error:  # Each kind of storage has its own.
        reason = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
        raise UserError(f"Could not use {url}: {reason}.") from None
