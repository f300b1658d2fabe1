"""Recognises what `data.source` points at, and hands it to the reader for that kind."""

from pathlib import Path

from research.base.errors import UserError
from research.base.paths import PACKAGE
from research.base.progress import say
from research.data.config import DataConfig
from research.data.listing import Listing
from research.data.sources import cifar, files, folders, idx, npz, tables
from research.data.sources.sheets import NotLabelsError

SAMPLE = PACKAGE / "data" / "sample" / "fashion_mnist.npz"

# The keys that only some readers use. Setting one that would be ignored is refused.
_TFDS_KEYS = ("data_dir", "train_split", "validation_split", "test_split")


def read_source(config: DataConfig) -> Listing:
    if config.source.startswith("tfds:"):
        from research.data.sources import tfds  # Slow to import.

        return tfds.read(config.source.removeprefix("tfds:"), config)
    _refuse(config, *_TFDS_KEYS)
    path = SAMPLE if config.source == "sample" else Path(config.source)
    if not path.exists():
        raise UserError(f"data.source {path} does not exist. Give a path, `sample` or `tfds:NAME`.")
    return _read_folder(path, config) if path.is_dir() else _read_file(path, config)


def _read_file(path: Path, config: DataConfig) -> Listing:
    name = path.name.lower()
    if name.endswith(tables.SUFFIXES):
        return tables.read([path], config)
    _refuse(config, "split_column")
    if name.endswith(".npz"):
        _refuse(config, "file_column", "label_column")
        return npz.read(path, config)
    if name.startswith("cifar-10") and name.endswith((".tar.gz", ".tgz", ".tar")):
        _refuse(config, "file_column", "group_column", "target")
        return cifar.read_archive(path, config)
    raise UserError(f"{path} is not a .csv or .npz file. Give its folder, or unpack it first.")


def _read_folder(folder: Path, config: DataConfig) -> Listing:
    subfolders, names = files.children(folder)
    if idx.recognises(names):
        _refuse(config, "file_column", "label_column", "group_column")
        return idx.read(folder, names, config)
    if cifar.recognises(names):
        _refuse(config, "file_column", "group_column", "target")
        return cifar.read_folder(folder, names, config)
    if found := tables.candidates(folder, names):
        return _table_or_folders(folder, found, config)
    archives = [name for name in names if name.lower().endswith(".npz")]
    if len(archives) == 1 and not subfolders:
        return _read_file(folder / archives[0], config)
    one_subfolder = len(subfolders) == 1 and not any(map(files.is_image, names))
    if one_subfolder and not files.holds_images(folder / subfolders[0]):
        return _read_folder(folder / subfolders[0], config)  # The wrapper that unzipping leaves.
    _refuse(config, "file_column", "label_column", "split_column")
    return folders.read(folder, config)


def _table_or_folders(folder: Path, found: list[Path], config: DataConfig) -> Listing:
    """A folder with a CSV file in it may be labelled by that file or by its subfolders."""
    if config.file_column or config.label_column or not folders.has_classes(folder):
        return tables.read(found, config)
    try:
        examples = tables.read(found, config)
    except NotLabelsError as error:
        say(f"Labels come from the folder names, not from a table. {error}")
        return folders.read(folder, config)
    if len(examples) < len(by_folder := folders.read(folder, DataConfig())):
        raise UserError(
            f"{found[0].name} labels {len(examples):,} images and the folders in {folder} label "
            f"{len(by_folder):,}. Give that file as data.source, or move it away."
        )
    say(f"Labels come from {' and '.join(path.name for path in found)}, not from folder names.")
    return examples


def _refuse(config: DataConfig, *keys: str) -> None:
    for key in keys:
        if getattr(config, key) not in (getattr(DataConfig(), key), "off"):
            raise UserError(f"data.{key} does not apply to {config.source}. Leave it unset.")
