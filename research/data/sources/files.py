"""Finding image files on disk, among the litter that tools leave."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import xxhash

_READABLE = "jpg jpeg jpe jfif png bmp gif tif tiff webp ppm pgm pbm pnm avif jp2"
# These count as images so that they are reported as unreadable, not passed over.
_UNREADABLE = "heic heif dcm dng cr2 cr3 nef arw jxl"
IMAGE_SUFFIXES = tuple(f".{suffix}" for suffix in f"{_READABLE} {_UNREADABLE}".split())
_LITTER = {
    "__macosx",
    "thumbs.db",
    "desktop.ini",
    "__pycache__",
    "@eadir",
    "$recycle.bin",
    "icon\r",
}


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def children(folder: str | Path) -> tuple[list[str], list[str]]:
    """The sorted names of a folder's subfolders and of its files, without litter."""
    subfolders: list[str] = []
    names: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.name.startswith((".", "~$")) and entry.name.lower() not in _LITTER:
                (subfolders if entry.is_dir() else names).append(entry.name)
    return sorted(subfolders), sorted(names)


def holds_images(folder: Path) -> bool:
    """Whether images lie in the folder itself."""
    return any(map(is_image, children(folder)[1]))


def walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[str]:
    """Relative paths of the files at any depth. Links are followed, but not round a loop."""
    above |= {folder.resolve()}
    subfolders, names = children(folder)
    yield from names
    for name in subfolders:
        target = (folder / name).resolve()
        if not any(ancestor.is_relative_to(target) for ancestor in above):
            yield from (f"{name}/{path}" for path in walk(folder / name, above))


@dataclasses.dataclass(frozen=True)
class ImageFiles:
    root: str
    paths: Sequence[str]

    def __getitem__(self, number: int) -> str:
        return os.path.join(self.root, self.paths[number])

    def stamp(self, numbers: np.ndarray) -> str:
        digest = xxhash.xxh3_128()
        for number in numbers.tolist():
            path = self[number]
            try:
                status = os.stat(path)
            except OSError:
                continue  # Decoding will name it.
            # The change time moves even when a copy restores the size and modification time.
            facts = status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
            digest.update(os.fsencode(f"{number} {path}{facts}"))
        return f"{len(numbers)} {digest.hexdigest()}"
