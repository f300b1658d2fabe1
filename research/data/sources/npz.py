"""NumPy archives, with Keras's key names (`x_train`), MedMNIST's (`train_images`) or the like."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from research.base import log
from research.base.errors import UserError, listing
from research.data import groups as group_columns
from research.data import labels
from research.data.config import DataConfig
from research.data.manifest import SPLITS, TRAIN, Manifest, split_named, words

_ROLES = {
    **dict.fromkeys(("x", "image", "images", "imgs", "data", "features", "embeddings"), "inputs"),
    **dict.fromkeys(("y", "label", "labels", "target", "targets"), "labels"),
    **dict.fromkeys(("group", "groups"), "groups"),
}


def read(path: Path, config: DataConfig) -> Manifest:
    arrays = _load(path)
    class_names = list(map(labels.clean, labels.as_texts(arrays.pop("class_names", np.zeros(0)))))
    parts, unused = _by_split(arrays, path, config)
    inputs, targets, groups = {}, [], []
    for split, part in parts.items():
        count = len(part["inputs"])
        for role, array in part.items():
            if len(array) != count:
                raise UserError(f"{path} has {count:,} {split} inputs but {len(array):,} {role}.")
        if count == 0:
            raise UserError(f"The {split} arrays in {path} are empty.")
        inputs[split] = _as_examples(part["inputs"], f"The {split} inputs in {path}")
        blank = np.full(count, "")
        values = _as_labels(part.get("labels", blank), f"The {split} labels in {path}")
        targets += labels.as_texts(values)
        groups += labels.as_texts(
            _as_labels(part.get("groups", blank), f"The {split} groups in {path}")
        )

    if len({array.dtype == np.uint8 for array in inputs.values()}) > 1:
        kinds = " and ".join(f"{array.dtype} in {split}" for split, array in inputs.items())
        raise UserError(f"The inputs in {path} are {kinds}. Save them all on one scale and type.")
    column = labels.interpret(targets, config)
    if class_names and column.dtype == object:
        names = {str(number): name for number, name in enumerate(class_names)}
        if unnamed := set(column) - {*names, *class_names, "", "-1"}:
            raise UserError(f"class_names in {path} has no name for the label {min(unnamed)}.")
        if parts[TRAIN]["labels"].dtype.kind not in "SU":
            column = np.array([names.get(label, label) for label in column], object)
    header = (config.group_column or "groups") if any(groups) else ""
    if not header and config.group_column is None and config.split_rules > 1:
        columns = _other_columns(unused, {split: len(array) for split, array in inputs.items()})
        header = group_columns.infer_group_column(columns, targets, path.name) or ""
        groups = columns.get(header, groups)
    if others := [key for key in unused if _without_split(key) != header]:
        log.warning(f"Passed over these arrays in {path.name}: {listing(others)}.")
    return Manifest.of_arrays(inputs, column, groups, class_names, group_column=header)


def _without_split(key: str) -> str:
    return "_".join(word for word in words(key) if not split_named(word))


def _other_columns(arrays: dict[str, np.ndarray], counts: dict[str, int]) -> dict[str, list[str]]:
    """The arrays that have a value for each example of a split, joined across the splits."""
    columns: dict[str, dict[str, list[str]]] = {}
    for key, array in arrays.items():
        if array.size == len(array) == counts.get(split := split_named(key) or TRAIN):
            columns.setdefault(_without_split(key), {})[split] = labels.as_texts(array.ravel())
    return {
        name: [text for split, count in counts.items() for text in parts.get(split, [""] * count)]
        for name, parts in columns.items()
    }


def _load(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return {key: np.atleast_1d(archive[key]) for key in archive}
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UserError(f"{path} is not a whole .npz archive ({error}).") from None
    except ValueError as error:
        raise UserError(
            f"Cannot read {path} ({error}). Save numbers or text, such as labels.astype(str)."
        ) from None


def _by_split(
    arrays: dict[str, np.ndarray], path: Path, config: DataConfig
) -> tuple[dict[str, dict[str, np.ndarray]], dict[str, np.ndarray]]:
    """The arrays by split and role, and those that have no role."""
    roles = _ROLES
    if config.group_column is not None:
        roles = {word: role for word, role in _ROLES.items() if role != "groups"}
        roles[_without_split(config.group_column)] = "groups"
    parts: dict[str, dict[str, np.ndarray]] = {split: {} for split in SPLITS}
    unused = {}
    for key, array in arrays.items():
        part = parts[split_named(key) or TRAIN]
        role = roles.get(_without_split(key))
        if role in part:
            raise UserError(
                f"{path} has two arrays of {role} for one split; {key!r} is the second."
            )
        if role is None:
            unused[key] = array
        else:
            part[role] = array
    present = {split: part for split, part in parts.items() if part}
    if "labels" not in parts[TRAIN] or not all("inputs" in part for part in present.values()):
        raise UserError(
            f"{path} needs arrays named like x_train and y_train, train_images and train_labels, "
            f"or x and y. It has {listing(list(arrays), 12) or 'none'}."
        )
    if config.group_column not in (None, "off") and "groups" not in parts[TRAIN]:
        raise UserError(f"{path} has no array {config.group_column!r} for data.group_column.")
    return present, unused


def _as_examples(array: np.ndarray, what: str) -> np.ndarray:
    """As (count, features) or (count, height, width, channels)."""
    if array.dtype.kind not in "buif" or array.size == 0:
        raise UserError(f"{what} must be numbers, but are {array.dtype} of shape {array.shape}.")
    if array.ndim <= 2:
        return array.reshape(len(array), -1)
    if array.dtype.kind != "f" and array.min() >= 0 and array.max() <= 255:
        array = array.astype(np.uint8, copy=False)
    if array.ndim == 3:
        return array[..., None]
    if array.ndim > 4:
        raise UserError(f"{what} have shape {array.shape}: neither images nor vectors.")
    first, middle, last = array.shape[1:]
    # Past four channels, the two sides of a square image are what tells the layouts apart.
    if last <= 4 or 4 < first == middle != last:
        return array
    if first <= 4 or first != middle == last:
        return np.moveaxis(array, 1, 3)
    raise UserError(
        f"{what} have shape {array.shape}, so it is unclear which axis has the channels. "
        "Save square images as (count, height, width, channels)."
    )


def _as_labels(array: np.ndarray, what: str) -> np.ndarray:
    if array.size == len(array):
        return array.reshape(-1)
    if array.ndim == 2 and np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all():
        return array.argmax(axis=1)
    raise UserError(f"{what} have shape {array.shape}, but an example can have only one.")
