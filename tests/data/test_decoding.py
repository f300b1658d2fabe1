import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from research.base.errors import UserError
from research.data import cache, decoding, images
from research.data.stores import StreamedStore
from tests.helpers import load, write_image, write_tree

FOLDERS = ["train/a", "train/b", "test/a"]


@pytest.fixture
def decodes(monkeypatch):
    calls, original = [], images.decode
    monkeypatch.setattr(images, "decode", lambda *a: calls.append(a) or original(*a))
    return calls


def entries():
    return list(Path(os.environ["RESEARCH_CACHE"]).rglob("*.npz"))


def test_a_second_load_decodes_nothing(decodes):
    first = load(write_tree("data", FOLDERS))
    decodes.clear()
    np.testing.assert_array_equal(load("data").train.load(), first.train.load())
    assert not decodes


def test_a_file_replaced_with_the_same_size_and_date_is_noticed():
    write_tree("data", FOLDERS)
    path = write_image("data/train/a/!.bmp", np.full((6, 6, 3), 1, np.uint8))
    before = path.stat()
    assert load("data").train.load()[0].max() == 1
    write_image(path, np.full((6, 6, 3), 2, np.uint8))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load("data").train.load()[0].max() == 2


@pytest.mark.parametrize(
    "damage", [lambda b: b[:100], lambda b: b"", lambda b: b[:-1000] + b"?" * 9 + b[-991:]]
)
def test_a_damaged_cache_entry_is_made_again(damage):
    expected = load(write_tree("data", FOLDERS))
    (entry,) = entries()
    entry.write_bytes(damage(entry.read_bytes()))
    again = load("data")
    np.testing.assert_array_equal(again.train.store.array, expected.train.store.array)


def test_the_cache_drops_old_entries_and_is_not_needed(monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 1)
    load(write_tree("data", FOLDERS))
    load("data", image_size=3)
    assert len(entries()) == 1
    monkeypatch.setenv("RESEARCH_CACHE", "data/train/a/0.png")
    assert len(load("data").train) == 10


def test_all_unreadable_files_are_named_in_one_error():
    write_tree("data", FOLDERS)
    broken = ["train/a/0.png", "train/b/photo.HEIC", "test/a/cut.jpg", "test/a/link.png"]
    cut = write_image("data/test/a/cut.jpg")
    cut.write_bytes(cut.read_bytes()[:-20])
    Path("data", broken[0]).write_bytes(b"")
    Path("data", broken[1]).write_bytes(b"ftypheic")
    Path("data", broken[3]).symlink_to("nowhere")
    with pytest.raises(UserError) as error:
        load("data")
    assert [line.split(":")[0].strip() for line in str(error.value).splitlines()[1:]] == broken


@pytest.mark.parametrize(
    ("shapes", "keys", "expected"),
    [
        ([(9, 12)] * 12, {}, (9, 12, 1)),
        ([(9, 12)] * 11 + [(9, 12, 3)], {}, (9, 12, 3)),
        ([(9, 12)] * 11 + [(30, 7)], {}, (9, 12, 1)),
        ([(9, 10 + n, 3) for n in range(12)], {}, (64, 64, 3)),
        ([(300, 300)] * 12, {}, (64, 64, 1)),
        ([(9, 12)] * 12, {"image_size": 5}, (5, 5, 1)),
    ],
)
def test_the_shape_follows_the_data(shapes, keys, expected):
    random = np.random.default_rng(0)
    for number, shape in enumerate(shapes):
        write_image(f"data/{number // 6}/{number:02}.png", random.integers(0, 256, shape, np.uint8))
    assert load("data", **keys).test.load().shape[1:] == expected


def test_worker_processes_give_what_threads_do(monkeypatch):
    expected = load(write_tree("data", FOLDERS, count=20))
    entries()[0].unlink()
    monkeypatch.setattr(decoding, "_FILES_FOR_PROCESSES", 0)
    np.testing.assert_array_equal(load("data").train.load(), expected.train.load())


def test_streamed_data_is_the_same_data():
    whole, streamed = load(write_tree("data", "ab", count=20)), load("data", memory_gb=1e-6)
    assert isinstance(streamed.train.store, StreamedStore)
    assert streamed.describe() == whole.describe()
    order = np.random.default_rng(0).permutation(len(whole.train))
    batches = [list(data.train.take(order).batches(7)) for data in (whole, streamed)]
    np.testing.assert_equal(*batches)
    assert [len(batch) for batch in batches[1]] == [7, 7, 7, 7, 4]


def test_streaming_holds_a_small_part_of_the_data():
    write_tree("data", "ab", count=400)
    options = {"image_size": 256, "memory_gb": 0.001}
    load("data", **options).train.take([0]).load()  # Imports are not what is measured.
    entries()[0].unlink()
    tracemalloc.start()
    total = sum(batch.nbytes for batch in load("data", **options).train.batches(4))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < total / 5
