"""A TensorFlow Datasets set. Only preparing one needs TensorFlow; reading it does not."""

import collections
import contextlib
import dataclasses
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.proto import tf_example_pb2

from research.base import log
from research.base.errors import UserError, check_choice, listing, suggestion
from research.base.optional import is_installed
from research.base.progress import progress
from research.data import labels
from research.data.cache import Arrays, cached
from research.data.config import DataConfig
from research.data.manifest import SPLITS, TRAIN, Manifest, numbered
from research.data.sources.files import ImageFiles
from research.data.sources.records import Records

_SPLIT_NAMES = {"train": ["train"], "validation": ["validation", "valid", "val"], "test": ["test"]}


@dataclasses.dataclass(frozen=True)
class _Images:
    records: Records
    feature: str

    def __getitem__(self, number: int) -> bytes:
        return _features(self.records[number])[self.feature].bytes_list.value[0]

    def stamp(self, numbers: np.ndarray) -> str:
        shards = ImageFiles("", self.records.paths).stamp(np.arange(len(self.records.paths)))
        return f"{self.feature} {shards} {self.records.places[numbers].tobytes().hex()}"


def read(name: str, config: DataConfig) -> Manifest:
    info = _prepared_builder(name, config).info
    image = _feature(info, config.file_column, tfds.features.Image, "file_column")
    if info.features[image].np_dtype == np.float32:  # TFDS packs their bits into a colour PNG.
        raise UserError(f"The images in {name} are float32. Only 8-bit and 16-bit ones are read.")
    label = _feature(info, config.label_column, tfds.features.ClassLabel, "label_column")
    group = None if config.group_column == "off" else config.group_column
    if group is not None:
        check_choice("data.group_column", group, list(info.features.keys()))

    if unused := [repr(name) for name in info.features.keys() - {image, label, group}]:
        log.warning(f"{name}: these features are not used: {listing(sorted(unused), 12)}.")

    shards = _shards(info, config)
    records = Records(
        [shard for split in shards.values() for shard in split], info.file_format.value
    )
    if len(np.unique(records.places, axis=0)) < len(records):
        raise UserError(
            f"The splits of {name} overlap. Set the data.*_split keys to separate slices."
        )
    images, everything = _Images(records, image), np.arange(len(records))
    key = f"{label} {group} {images.stamp(everything)}"
    columns = cached(key, lambda: _read_columns(records, label, group), lambda _: True)

    values, class_names = columns["labels"], []
    if isinstance(info.features[label], tfds.features.ClassLabel):
        class_names = [labels.clean(name) for name in info.features[label].names]
        # Some sets give two classes one name, as ImageNet's cranes.
        uses = collections.Counter(class_names)
        class_names = [f"{c} ({i})" if uses[c] > 1 else c for i, c in enumerate(class_names)]
        column = np.array([class_names[n] if n >= 0 else "" for n in values.tolist()], object)
    else:
        column = labels.interpret(labels.as_texts(values), config)
    names, splits = numbered({split: sum(s.take for s in part) for split, part in shards.items()})
    return Manifest.of(
        *(images, names, column, splits, labels.as_texts(columns["groups"]), class_names),
        label_column=label,
        group_column=group or "",
    )


@contextlib.contextmanager
def _briefly(doing: str) -> Iterator[None]:
    """TFDS reports users' mistakes with many types of exception, and at length."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"TFDS could not {doing}: {' '.join(str(error).split())[:300]}") from None


def _prepared_builder(name: str, config: DataConfig) -> Any:
    folder = config.data_dir and os.path.expanduser(config.data_dir)
    with _briefly(f"open {name}"):
        try:
            builder = tfds.builder(name, data_dir=folder)
        except tfds.core.DatasetNotFoundError:
            hint = suggestion(name, tfds.list_builders(with_community_datasets=False))
            raise UserError(
                f"TFDS has no set {name!r}, built in or in {folder or 'its default folder'}. {hint}"
            ) from None
    if builder.is_prepared():
        return builder
    if not is_installed("tensorflow"):
        raise UserError(
            f"{name} is not in {builder.data_dir} yet, and preparing it needs TensorFlow. "
            "Install the `tensorflow` extra: pip install '.[tensorflow]' in the checkout."
        )
    log.info(f"Preparing {name} in {builder.data_dir}.")
    with _briefly(f"prepare {name}"), contextlib.redirect_stdout(sys.stderr):
        import tensorflow as tf

        for accelerator in ("GPU", "TPU"):  # Left visible, TensorFlow would take JAX's memory.
            tf.config.set_visible_devices([], accelerator)
        builder.download_and_prepare(file_format="array_record")
    return builder


def _feature(info: Any, chosen: str | None, kind: type, key: str) -> str:
    features = dict(info.features.items())
    if chosen is not None:
        is_image = kind is tfds.features.Image
        usable = [
            n for n, f in features.items() if (isinstance(f, kind) if is_image else f.shape == ())
        ]
        check_choice(f"data.{key}", chosen, usable)
        return chosen
    found = [name for name, feature in features.items() if isinstance(feature, kind)]
    usual = [name for name in (*(info.supervised_keys or ()), "image", "label") if name in found]
    if not usual and len(found) != 1:
        raise UserError(
            f"{info.name} has no single {kind.__name__} feature. Set data.{key} to one of "
            f"{listing(found or list(features), 12)}."
        )
    return (usual or found)[0]


def _shards(info: Any, config: DataConfig) -> dict[str, Sequence[Any]]:
    """TFDS's file instructions for each of our splits."""
    shards = {}
    for split in SPLITS:
        default = next((name for name in _SPLIT_NAMES[split] if name in info.splits), None)
        asked = [getattr(config, f"{other}_split") for other in SPLITS]
        # With test_split=validation, that split is no longer there to validate on.
        spec = getattr(config, f"{split}_split") or (default if default not in asked else None)
        if spec is None and split == TRAIN:
            raise UserError(f"Set data.train_split: {info.name} has {listing(list(info.splits))}.")
        if spec is not None:
            with _briefly(f"find the split {spec!r} among {listing(list(info.splits))}"):
                shards[split] = info.splits[spec].file_instructions
    return shards


def _features(record: bytes) -> Mapping[str, Any]:
    return tf_example_pb2.Example.FromString(record).features.feature


def _read_columns(records: Records, label: str, group: str | None) -> Arrays:
    def scalar(feature: Any) -> int | float | bytes:
        return getattr(feature, feature.WhichOneof("kind")).value[0]

    values, groups = [], []
    with progress("Reading labels", len(records)) as advance, _briefly("read the records"):
        for number in range(len(records)):
            features = _features(records[number])
            values.append(scalar(features[label]))
            groups.append(scalar(features[group]) if group else "")
            advance(1)
    return {"labels": np.array(values), "groups": np.array(groups)}
