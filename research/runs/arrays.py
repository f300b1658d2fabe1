"""The NumPy arrays of a run folder: stored rows, influences, and what its report draws."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xxhash

from research.base.errors import UserError
from research.base.intervals import Sample
from research.base.paths import atomic_write
from research.runs.folder import RunFolder, main_process_only
from research.runs.scores import Samples

_SAMPLE_COLUMNS = ("metrics", "values", "influences", "sizes")


def read_array(folder: RunFolder, name: str) -> np.ndarray:
    """Memory-maps a stored array, and verifies its checksum. Format 1 has no checksums."""
    path = folder.checkpoints_path / f"{name}.npy"
    try:
        array = np.load(path, mmap_mode="r")
        if folder.require_record()["format_version"] > 1:
            expected = path.with_suffix(".checksum").read_text()
            if xxhash.xxh3_128_hexdigest(array.reshape(-1).view(np.uint8).data) != expected:
                raise ValueError("its checksum is wrong")
    except (ValueError, EOFError) as error:
        raise UserError(f"{name}.npy in {folder.checkpoints_path} is damaged: {error}.") from None
    return array


@main_process_only
def write_array(folder: RunFolder, name: str, count: int, batches: Iterable[np.ndarray]) -> None:
    """Writes `batches`, which have `count` rows in all, as one array with a checksum."""
    folder.checkpoints_path.mkdir(exist_ok=True)
    checksum = xxhash.xxh3_128()
    with atomic_write(folder.checkpoints_path / f"{name}.npy") as file:
        for batch in map(np.ascontiguousarray, batches):
            if file.tell() == 0:
                header = np.lib.format.header_data_from_array_1_0(batch)
                np.lib.format.write_array_header_1_0(
                    file, header | {"shape": (count, *batch.shape[1:])}
                )
            file.write(content := batch.reshape(-1).view(np.uint8).data)
            checksum.update(content)
    folder.write_text(f"checkpoints/{name}.checksum", checksum.hexdigest())


def link(folder: RunFolder, name: str, same_as: RunFolder) -> bool:
    """Shares a file of another run's checkpoints, if it can. Either run can still be moved."""
    folder.checkpoints_path.mkdir(exist_ok=True)
    try:
        (folder.checkpoints_path / name).hardlink_to(same_as.checkpoints_path / name)
    except OSError:
        return False
    return True


def read_influences(folder: RunFolder, split: str) -> Samples:
    """Each score with the examples' influences on it. Format 1 has none."""
    if not (path := folder.path / "influences" / f"{split}.npz").exists():
        return {}
    with np.load(path) as saved:
        clusters, columns = saved["clusters"], (saved[key] for key in _SAMPLE_COLUMNS)
        return {
            str(name): Sample(float(value), clusters, influences.astype(float), float(size))
            for name, value, influences, size in zip(*columns, strict=True)
        }


@main_process_only
def write_influences(folder: RunFolder, split: str, samples: Samples) -> None:
    values, clusters, influences, sizes, _ = zip(*samples.values(), strict=True)
    columns = list(samples), values, np.array(influences, np.float32), sizes
    (folder.path / "influences").mkdir(exist_ok=True)
    with atomic_write(folder.path / "influences" / f"{split}.npz") as file:
        np.savez(file, clusters=clusters[0], **dict(zip(_SAMPLE_COLUMNS, columns, strict=True)))  # type: ignore[arg-type]


def read_artifacts(folder: RunFolder) -> dict[str, np.ndarray]:
    with np.load(folder.path / "exhibits.npz") as archive:
        return dict(archive)


@main_process_only
def write_artifacts(folder: RunFolder, arrays: Mapping[str, Any]) -> None:
    """The arrays that the report draws, so that it needs no data set."""
    with atomic_write(folder.path / "exhibits.npz") as file:
        np.savez_compressed(file, **arrays)


def has_artifacts(folder: RunFolder) -> bool:
    return (folder.path / "exhibits.npz").exists()
