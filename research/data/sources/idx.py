"""IDX files, gzipped or not, as MNIST and Fashion-MNIST come."""

import gzip
import math
import re
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from research.base.errors import UserError, listing
from research.data import labels
from research.data.config import DataConfig
from research.data.manifest import SPLITS, TRAIN, Manifest, split_named

_NAME = re.compile(r"(?P<part>.+)[-_](?P<role>images|labels)[-.]idx\d-ubyte(\.gz)?", re.IGNORECASE)
_UNSIGNED_BYTES = b"\0\0\x08"


def recognises(names: Sequence[str]) -> bool:
    return any(_NAME.fullmatch(name) for name in names)


def read(folder: Path, names: Sequence[str], config: DataConfig) -> Manifest:
    # A file that lies beside its own archive is read once.
    matches = [m for n in names if (m := _NAME.fullmatch(n)) and f"{n}.gz" not in names]
    inputs, targets = {}, []
    for split in SPLITS:
        own = [match for match in matches if split_named(match["part"]) == split]
        if not own and split != TRAIN:
            continue
        paths = {match["role"].lower(): folder / match[0] for match in own}
        if len(own) != 2 or len(paths) != 2:
            found = listing([match[0] for match in own]) or "none"
            raise UserError(
                f"{folder} needs one IDX file of {split} images and one of labels. It has {found}."
            )
        inputs[split] = _read_array(paths["images"], axes=3)[..., None]
        targets.append(_read_array(paths["labels"], axes=1))
        if len(targets[-1]) != len(inputs[split]):
            raise UserError(
                f"{paths['images']} has {len(inputs[split]):,} images, "
                f"but {paths['labels'].name} has {len(targets[-1]):,} labels."
            )
    column = labels.interpret(labels.as_texts(np.concatenate(targets)), config)
    return Manifest.of_arrays(inputs, column)


def _read_array(path: Path, axes: int) -> np.ndarray:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{path} is damaged ({error}). Download it again.") from None
    start = 4 + 4 * axes
    if content[:4] != _UNSIGNED_BYTES + bytes([axes]) or len(content) < start:
        raise UserError(f"{path} is not a {axes}-dimensional IDX file of bytes.")
    shape = np.frombuffer(content, ">u4", axes, offset=4).tolist()
    if len(content) != start + math.prod(shape):
        raise UserError(f"{path} is not as long as its shape {shape} needs. Download it again.")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)
