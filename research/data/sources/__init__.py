"""Recognises what `data.source` points at, and hands it to the reader for that kind."""

from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import NamedTuple

from research.base import log
from research.base.errors import UserError
from research.base.optional import require
from research.base.paths import PACKAGE
from research.data.config import DataConfig
from research.data.manifest import FOLDER, Manifest
from research.data.sources import cifar, files, folders, idx, npz, tables
from research.data.sources.sheets import LIST_SUFFIXES, NotLabelsError

SAMPLE = PACKAGE / "data" / "sample" / "fashion_mnist.npz"
POINTS = SAMPLE.with_name("points.npz")

# The keys that only some readers use. Setting one that would be ignored is refused.
_TABLE_KEYS = ("file_column", "label_column", "split_column", "group_column", "target")
_TFDS_KEYS = ("data_dir", "train_split", "validation_split", "test_split")


class Reader(NamedTuple):
    read: Callable[[DataConfig], Manifest]
    keys: tuple[str, ...]


def read_source(config: DataConfig, optional: Collection[str] = ()) -> Manifest:
    """An `optional` key is unset, not refused, if this kind of source has no use for it."""
    reader, defaults = _recognise(config), DataConfig()
    for key in (*_TABLE_KEYS, *_TFDS_KEYS):
        if key in reader.keys or getattr(config, key) in (getattr(defaults, key), "off"):
            continue
        if key not in optional:
            raise UserError(f"data.{key} does not apply to {config.source}. Leave it unset.")
        setattr(config, key, getattr(defaults, key))
    return reader.read(config)


def _recognise(config: DataConfig) -> Reader:
    if config.source.startswith("tfds:"):
        require("tensorflow_datasets", "A tfds: source", "give the data as files")
        from research.data.sources import tfds  # Slow to import.

        keys = (*_TFDS_KEYS, "file_column", "label_column", "group_column", "target")
        return Reader(partial(tfds.read, config.source.removeprefix("tfds:")), keys)
    path = SAMPLE if config.source == "sample" else Path(config.source)
    if not path.exists():
        raise UserError(f"data.source {path} does not exist. Give a path, `sample` or `tfds:NAME`.")
    return _recognise_folder(path, config) if path.is_dir() else _recognise_file(path)


def _recognise_file(path: Path) -> Reader:
    name = path.name.lower()
    if name.endswith(tables.SUFFIXES + LIST_SUFFIXES):
        return Reader(partial(tables.read, path.parent, [path]), _TABLE_KEYS)
    if name.endswith(".npz"):
        return Reader(partial(npz.read, path), ("group_column", "target"))
    if name.startswith("cifar-10") and name.endswith((".tar.gz", ".tgz", ".tar")):
        return Reader(partial(cifar.read_archive, path), ("label_column",))
    raise UserError(f"{path} is not a .csv or .npz file. Give its folder, or unpack it first.")


def _recognise_folder(folder: Path, config: DataConfig) -> Reader:
    subfolders, names = files.children(folder)
    if idx.recognises(names):
        return Reader(partial(idx.read, folder, names), ("target",))
    if cifar.recognises(names):
        return Reader(partial(cifar.read_folder, folder, names), ("label_column",))
    found = tables.candidates(folder)
    if config.split_rules == 1:  # Those runs read no text lists, and no tables in subfolders.
        found = [p for p in found if p.parent == folder and p.suffix.lower() in tables.SUFFIXES]
    if found:
        return Reader(partial(_table_or_folders, folder, found), _TABLE_KEYS)
    archives = [name for name in names if name.lower().endswith(".npz")]
    if len(archives) == 1 and not subfolders:
        return _recognise_file(folder / archives[0])
    one_subfolder = len(subfolders) == 1 and not any(map(files.is_image, names))
    if one_subfolder and not files.holds_images(folder / subfolders[0]):
        return _recognise_folder(
            folder / subfolders[0], config
        )  # The wrapper that unzipping leaves.
    return Reader(partial(folders.read, folder), ("label_column", "group_column", "target"))


def _table_or_folders(folder: Path, found: list[Path], config: DataConfig) -> Manifest:
    """A folder with a table in it may be labelled by that table or by its subfolders."""
    by_folder = config.label_column == FOLDER
    names_a_column = config.file_column or (config.label_column and not by_folder)
    if names_a_column or not folders.has_classes(folder):
        return tables.read(folder, found, config)
    try:
        examples = tables.read(folder, found, config)
    except NotLabelsError as error:
        log.warning(f"Labels come from the folder names, not from a table. {error}")
        return folders.read(folder, config)
    has_own_splits = len(set(examples.splits)) > 1 and len(found) > 1
    if has_own_splits or len(examples) >= (count := folders.count_labelled(folder)):
        return examples
    if by_folder:
        return folders.read(folder, config)
    raise UserError(
        f"{found[0].name} labels {len(examples):,} images and the folders in {folder} label "
        f"{count:,}. Give that file as data.source, or set data.label_column=folder to ignore it."
    )
