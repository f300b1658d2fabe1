import os
import pickle
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest

from research.base.errors import UserError
from tests.helpers import label_names, load

X = np.random.default_rng(0).integers(0, 256, (4, 32, 32, 3), np.uint8)
PLANES = X.transpose(0, 3, 1, 2).reshape(4, -1)
FINE, COARSE = [2, 0, 1, 2], [1, 0, 0, 1]


def python2_pickle(pixels, labels):
    """The opcodes of the published batches, which Python 3 cannot write."""
    return (
        b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        + b"(K\x01K%cM\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R" % len(pixels)
        + b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T"
        + struct.pack("<I", pixels.size)
        + pixels.tobytes()
        + b"tbU\x06labels]("
        + b"".join(b"K%c" % label for label in labels)
        + b"eu."
    )


def write(files):
    Path("download/batches").mkdir(parents=True)
    for name, content in files.items():
        Path("download/batches", name).write_bytes(content)
    return "download"


def assert_read(data, names):
    np.testing.assert_array_equal(data.test.load(), X)
    assert label_names(data, "test") == list(names)


@pytest.mark.filterwarnings("ignore")
def test_the_python_2_fixture_is_what_numpy_reads():
    np.testing.assert_array_equal(
        pickle.loads(python2_pickle(PLANES, FINE), encoding="bytes")[b"data"], PLANES
    )


@pytest.mark.parametrize("protocol", ["published", 2, 4, 5])
def test_cifar_10_python_batches(protocol):
    batch = python2_pickle(PLANES, FINE)
    if protocol != "published":
        batch = pickle.dumps({b"data": PLANES, b"labels": FINE}, protocol)
    files = {f"data_batch_{n}": batch for n in range(1, 6)}
    meta = pickle.dumps({b"label_names": [b"z", b"y", b"x"]})
    data = load(write({**files, "test_batch": batch, "batches.meta": meta}))
    assert_read(data, "xzyx")
    assert (len(data.train), data.class_names) == (20, ("z", "y", "x"))


def test_cifar_10_binary_batches_still_in_their_archive():
    batch = np.column_stack([FINE, PLANES]).astype(np.uint8).tobytes()
    files = {f"data_batch_{n}.bin": batch for n in range(1, 6)}
    write({**files, "test_batch.bin": batch, "batches.meta.txt": b"z\ny\nx\n\n"})
    assert_read(load(shutil.make_archive("cifar-10-binary", "gztar", "download")), "xzyx")
    Path("download/batches/data_batch_3.bin").unlink()
    with pytest.raises(UserError, match="has 4 of CIFAR-10's 5 training batches"):
        load("download")


@pytest.mark.parametrize("binary", [True, False])
def test_cifar_100_has_fine_and_coarse_labels(binary):
    if binary:
        batch = np.column_stack([COARSE, FINE, PLANES]).astype(np.uint8).tobytes()
        names = {"fine_label_names.txt": b"z\ny\nx", "coarse_label_names.txt": b"p\nq"}
        write({"train.bin": batch, "test.bin": batch, **names})
    else:
        batch = pickle.dumps({"data": PLANES, "fine_labels": FINE, "coarse_labels": COARSE})
        meta = pickle.dumps({"fine_label_names": list("zyx"), "coarse_label_names": list("pq")})
        write({"train": batch, "test": batch, "meta": meta})
    assert_read(load("download"), "xzyx")
    assert_read(load("download", label_column="coarse_label"), "qppq")


def test_a_pickle_cannot_run_code():
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    for payload in (MakesFolder(), np.array([MakesFolder()])):
        shutil.rmtree("download", ignore_errors=True)
        with pytest.raises(UserError, match=r"asks to run \w+\.mkdir"):
            load(write({"data_batch_1": pickle.dumps({b"data": payload, b"labels": [0]})}))
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", ["data_batch_1", "data_batch_1.bin"])
def test_a_cut_off_batch_is_named(name):
    with pytest.raises(UserError, match=f"{name} is not"):
        load(write({name: python2_pickle(PLANES, FINE)[:5000]}))
