from pathlib import Path

import numpy as np
import pytest

from research.base.errors import UserError
from tests.helpers import label_names, load

X = np.random.default_rng(0).integers(0, 256, (10, 6, 5, 3), np.uint8)
Y = np.arange(10) % 2


def read(keys=None, **arrays):
    np.savez("data.npz", **arrays)
    return load("data.npz", **keys or {})


@pytest.mark.parametrize(
    "pattern",
    [("x_{}", "y_{}"), ("{}_images", "{}_labels"), ("X_{}", "Y_{}"), ("{}Features", "{}Targets")],
)
@pytest.mark.parametrize(
    ("x", "y"),
    [
        (X, Y),
        (X.astype(int), Y[:, None]),
        (X.transpose(0, 3, 1, 2), np.eye(2)[Y]),
        (X, Y.astype("f4")),
        (X, Y.astype("S")),
    ],
)
def test_key_names_layouts_and_label_types_give_the_same_data(pattern, x, y):
    parts = {"train": slice(6), "val": slice(6, 8), "test": slice(8, 10)}
    data = read(
        **{
            k.format(s): a[part]
            for s, part in parts.items()
            for k, a in zip(pattern, (x, y), strict=True)
        }
    )
    assert (data.class_names, data.train.labels.tolist()) == (("0", "1"), Y[:6].tolist())
    np.testing.assert_array_equal(data.test.load(), X[8:], strict=True)
    np.testing.assert_array_equal(data.validation.load(), X[6:8])


def test_feature_vectors_keep_their_precision():
    x = 1e8 + np.arange(20.0).reshape(10, 2)
    data = read(x_train=x, y_train=np.array(["b", "a"])[Y], x_test=x[:1], y_test=["a"])
    np.testing.assert_array_equal(data.train.load(), x, strict=True)
    assert label_names(data, "train")[:2] == ["b", "a"]


def test_class_names_are_indexed_by_label_even_if_they_are_digits():
    names = np.array([b"1", "é".encode(), b"0"])
    data = read(x_train=X, y_train=Y, x_test=X[:1], y_test=[1], class_names=names)
    assert label_names(data, "train")[:2] == ["1", "é"]


def test_float_targets_are_regression_and_keep_every_bit():
    y = np.random.default_rng(0).random(10, "f4")
    data = read(x_train=X, y_train=y, x_test=X[:1], y_test=y[:1])
    assert (data.class_names, data.train.labels.tolist()) == ((), y.tolist())


def test_minus_one_hides_a_test_label_unless_training_has_that_class():
    assert len(read(x_train=X, y_train=Y, x_test=X[:3], y_test=[-1, 1, -1]).test) == 1
    assert len(read(x_train=X, y_train=2 * Y - 1, x_test=X[:3], y_test=[-1, 1, -1]).test) == 3
    assert (
        read(x_train=X, y_train=Y, x_test=X[:3], y_test=[-1] * 3).test.names[0].startswith("train")
    )


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"arr_0": X, "arr_1": Y}, "It has arr_0, arr_1"),
        ({"x": X, "y": Y[:9]}, "10 train inputs but 9 labels"),
        ({"x": X[:0], "y": Y[:0]}, "empty"),
        ({"x": X, "y": np.ones((10, 3))}, "only one"),
        ({"x": X, "y": Y.astype(object)}, "Save numbers or text"),
        ({"x": np.ones((10, 8, 8, 8)), "y": Y}, "unclear which axis has the channels"),
        ({"x_train": X, "y_train": Y, "x_test": X[:, :4], "y_test": Y}, "differ in shape"),
        ({"x_train": X / 255, "y_train": Y, "x_test": X, "y_test": Y}, "one scale"),
        ({"x": X, "y": Y, "class_names": ["a"]}, "no name for the label 1"),
    ],
)
def test_unusable_archives_say_why(arrays, message):
    with pytest.raises(UserError, match=message):
        read(**arrays)


def test_a_cut_off_archive_says_so():
    np.savez("data.npz", x=X, y=Y)
    Path("data.npz").write_bytes(Path("data.npz").read_bytes()[:500])
    with pytest.raises(UserError, match="not a whole"):
        load("data.npz")
