from pathlib import Path

import numpy as np
import pytest

from research.base.errors import UserError
from tests.helpers import load, write_idx

X, Y = np.arange(240, dtype=np.uint8).reshape(4, 6, 10), np.uint8([3, 1, 3, 1])


def write(suffix="", dash="-"):
    for part in ("train", "t10k"):
        write_idx(f"{part}-images{dash}idx3-ubyte{suffix}", X)
        write_idx(f"{part}-labels{dash}idx1-ubyte{suffix}", Y)


@pytest.mark.parametrize("forms", [[("",)], [(".gz",)], [("", ".")], [("",), (".gz",)]])
def test_plain_and_gzipped_files_are_read(forms):
    for form in forms:
        write(*form)
    data = load(".")
    assert (data.class_names, data.test.labels.tolist()) == (("1", "3"), [1, 0, 1, 0])
    np.testing.assert_array_equal(data.train.load()[..., 0], X)


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_a_cut_off_file_is_named(suffix):
    write(suffix)
    path = Path(f"t10k-images-idx3-ubyte{suffix}")
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(UserError, match=r"t10k-images.*Download it again"):
        load(".")


def test_labels_must_be_there_and_as_many_as_the_images():
    write()
    write_idx("train-labels-idx1-ubyte", Y[:3])
    with pytest.raises(UserError, match="4 images, but train-labels-idx1-ubyte has 3"):
        load(".")
    Path("train-labels-idx1-ubyte").unlink()
    with pytest.raises(UserError, match="one of labels"):
        load(".")
