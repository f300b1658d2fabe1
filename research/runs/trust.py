"""Deciding whether the code that a run has stored may be executed.

A run folder can come from anyone. Its code runs only if this user has trained with that very code,
as a list of hashes in their cache folder shows, or if they say that they trust it.
"""

import contextlib
import contextvars
import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from research.base.errors import UserError
from research.base.paths import cache_folder

_trusting = contextvars.ContextVar("trusting", default=False)


@contextlib.contextmanager
def trusting(trust_code: bool) -> Iterator[None]:
    """With `trust_code`, this thread may execute any run's code."""
    token = _trusting.set(trust_code or _trusting.get())
    try:
        yield
    finally:
        _trusting.reset(token)


def is_trusting() -> bool:
    return _trusting.get()


def remember(files: Mapping[str, bytes]) -> None:
    """Notes that this user has trained with these files, given by their relative paths."""
    with contextlib.suppress(OSError):  # Then loading the run asks for --trust_code.
        marker = _marker(files)
        marker.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        marker.touch()


def check(code_folder: Path) -> None:
    """Every file counts, since the code could import or read any that lies beside it."""
    if not (_trusting.get() or _is_remembered(read_files(code_folder))):
        raise UserError(
            f"This would execute the Python code in {code_folder}, which you have not trained with "
            "on this account. Read it, and then add --trust_code (in Python, trust_code=True)."
        )


def read_files(folder: Path) -> dict[str, bytes]:
    """Anything but a plain file, such as a link, gets content that no Python file has."""
    paths = (p for p in folder.rglob("*") if p.is_symlink() or not p.is_dir())
    return {
        path.relative_to(folder).as_posix(): (
            path.read_bytes() if path.is_file() and not path.is_symlink() else b"\0"
        )
        for path in paths
        if path.name != ".DS_Store"
    }


def _is_remembered(files: Mapping[str, bytes]) -> bool:
    """In a cache that several users share, another user's marker does not count."""
    marker = _marker(files)
    return marker.exists() and (not hasattr(os, "getuid") or marker.stat().st_uid == os.getuid())


def _marker(files: Mapping[str, bytes]) -> Path:
    listed = sorted((name, hashlib.sha256(text).hexdigest()) for name, text in files.items())
    return cache_folder() / "trusted" / hashlib.sha256(ascii(listed).encode()).hexdigest()
