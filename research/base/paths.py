"""Where things are kept, and writes that are whole or absent."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import platformdirs

PACKAGE = Path(__file__).parent.parent
PARTIAL_SUFFIX = ".partial"


def cache_folder() -> Path:
    return Path(os.environ.get("RESEARCH_CACHE") or platformdirs.user_cache_dir("research"))


@contextlib.contextmanager
def atomic_write(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete and, if durable, on disk."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
