import importlib.util
import io

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from research.base.errors import UserError
from tests.helpers import label_names, load

X = np.random.default_rng(0).integers(0, 256, (26, 8, 8, 3), np.uint8)
HAS_TENSORFLOW = importlib.util.find_spec("tensorflow") is not None


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return io.BytesIO(file.getvalue())


class Pets(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = (tfds.core.BuilderConfig(name="open"), tfds.core.BuilderConfig(name="hidden"))

    def _info(self):
        features = {
            "image": tfds.features.Image(),
            "label": tfds.features.ClassLabel(names=["dog", "cat"]),
            "owner": tfds.features.Text(),
        }
        features = tfds.features.FeaturesDict(features)
        return tfds.core.DatasetInfo(builder=self, features=features, disable_shuffling=True)

    def _split_generators(self, _):
        hidden = self.builder_config.name == "hidden"
        return {
            "train": self._generate_examples(range(20)),
            "test": self._generate_examples(range(20, 26), hidden),
        }

    def _generate_examples(self, rows, hidden=False):
        for row in rows:
            yield (
                row,
                {"image": png(X[row]), "label": -1 if hidden else row % 2, "owner": f"o{row // 4}"},
            )


def prepare(config="open", file_format="array_record"):
    shards = tfds.download.DownloadConfig(num_shards=3, try_download_gcs=False)
    Pets(config=config, data_dir="tfds").download_and_prepare(
        download_config=shards, file_format=file_format
    )


@pytest.mark.parametrize("memory_gb", [1, 1e-7])
def test_a_prepared_set_is_read_in_memory_or_streamed(memory_gb):
    prepare()
    data = load("tfds:pets", data_dir="tfds", memory_gb=memory_gb)
    assert (data.class_names, label_names(data, "test")) == (("dog", "cat"), ["dog", "cat"] * 3)
    np.testing.assert_array_equal(data.train.load(), X[:20])
    np.testing.assert_array_equal(data.test.load(), X[20:])


def test_split_slices_choose_the_examples():
    prepare()
    slices = {"train_split": "train[:50%]", "validation_split": "train[15:]+test[:1]"}
    data = load("tfds:pets/open:1.0.0", data_dir="tfds", test_split="test[-2:]", **slices)
    for split, rows in ((data.train, X[:10]), (data.validation, X[15:21]), (data.test, X[24:])):
        np.testing.assert_array_equal(split.load(), rows)


def test_hidden_test_labels_are_never_scored_and_groups_stay_whole():
    prepare("hidden")
    data = load("tfds:pets/hidden", data_dir="tfds", group_column="owner")
    assert all(name.startswith("train/") for name in data.test.names)
    assert (len(data.test), len(set(data.test.groups))) == (4, 1)


@pytest.mark.parametrize(
    ("source", "keys", "message"),
    [
        ("tfds:cifar11", {}, "Did you mean 'cifar10"),
        ("tfds:pets/shut", {}, "could not open pets/shut"),
        ("tfds:pets", {"test_split": "tst"}, "split 'tst' among"),
        ("tfds:pets", {"test_split": "train[80%:]"}, "overlap"),
        ("tfds:pets", {"label_column": "lable"}, "Did you mean 'label'"),
    ],
)
def test_mistakes_are_named_briefly(source, keys, message):
    prepare()
    with pytest.raises(UserError, match=message) as error:
        load(source, data_dir="tfds", **keys)
    assert len(str(error.value)) < 500


@pytest.mark.skipif(HAS_TENSORFLOW, reason="It would download CIFAR-10.")
def test_without_tensorflow_preparing_names_the_extra():
    with pytest.raises(UserError, match="`tensorflow` extra"):
        load("tfds:cifar10", data_dir="tfds")


@pytest.mark.slow
@pytest.mark.skipif(not HAS_TENSORFLOW, reason="Needs the tensorflow extra.")
@pytest.mark.parametrize("prepared_as", [None, "tfrecord"])
def test_with_tensorflow_a_set_is_prepared_and_tfrecord_files_are_read(prepared_as):
    if prepared_as:
        prepare(file_format=prepared_as)
    np.testing.assert_array_equal(load("tfds:pets", data_dir="tfds").train.load(), X[:20])
