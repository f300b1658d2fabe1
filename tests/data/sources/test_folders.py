import unicodedata
from pathlib import Path

import pytest

from research.base.errors import UserError
from tests.helpers import label_names, load, write_image, write_tree


def test_test_folders_use_the_training_class_map():
    data = load(write_tree("data", ["train/a", "train/b", "train/c", "test/b", "test/c"], count=1))
    assert (data.class_names, data.test.labels.tolist()) == (("a", "b", "c"), [1, 2])


@pytest.mark.parametrize(
    "splits",
    [
        ("train", "val", "test"),
        ("TRAIN", "Valid", "Test"),
        ("trainset", "valset", "testset"),
        ("Training", "validation", "testing"),
        ("seg_train/seg_train", "seg_val/seg_val", "seg_test/seg_test"),
        ("unzipped/train", "unzipped/val", "unzipped/test"),
    ],
)
def test_split_folders_are_known_by_their_usual_names(splits):
    for count, split in zip((3, 2, 1), splits, strict=True):
        write_tree(f"data/{split}", "ab", count)
    data = load("data")
    assert (data.class_names, len(data.train), len(data.validation), len(data.test)) == (
        ("a", "b"),
        6,
        4,
        2,
    )


def test_litter_is_ignored_and_nesting_formats_and_links_are_followed():
    write_tree("data", ["猫", "dög/2020/may"], count=4)
    write_image("data/猫/UPPER.JPEG", format="JPEG")
    write_image("elsewhere/x.webp")
    Path("data/dög/linked").symlink_to(Path("elsewhere").absolute())
    Path("data/dög/loop").symlink_to("..")
    for litter in ("__MACOSX/猫/a.png", ".ipynb_checkpoints/a.png", "猫/.ipynb_checkpoints/a.png"):
        write_image(f"data/{litter}")
    for litter in (".DS_Store", "猫/._0.png", "猫/Thumbs.db", "猫/notes.txt", "README.md"):
        Path("data", litter).write_text("litter")
    Path("data/empty").mkdir()
    data = load("data")
    assert (data.class_names, len(data.train), len(data.test)) == (("dög", "猫"), 8, 2)


def test_split_folders_may_be_inside_the_class_folders():
    data = load(write_tree("data", ["a/train", "a/test", "b/train", "b/test"], count=1))
    assert list(data.test.names) == ["a/test/0.png", "b/test/0.png"]


def test_accents_match_however_the_system_stored_them():
    write_tree("data", ["train/é", "train/z", "test/" + unicodedata.normalize("NFD", "é")], count=1)
    assert label_names(load("data"), "test") == ["é"]


def test_numbered_classes_are_in_numeric_order():
    assert load(write_tree("data", ["10", "9", "1"])).class_names == ("1", "9", "10")


def test_a_class_may_be_called_train():
    assert load(write_tree("data", ["bus", "train", "test tube"])).class_names == (
        "bus",
        "test tube",
        "train",
    )


def test_an_unlabelled_test_folder_is_replaced_by_a_cut(capsys):
    data = load(write_tree("data", ["train/a", "train/b", "test"]))
    assert all(name.startswith("train/") for name in data.test.names)
    assert "Left out 5 of 5 test examples" in capsys.readouterr().err


def test_subfolders_can_name_groups():
    write_tree("data", [f"{label}/patient{n}" for label in "ab" for n in range(5)], count=3)
    data = load("data", group_column="subfolder")
    assert len({name.split("/")[1] for name in data.test.names}) == 1
    assert len(data.test) == 6


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["train/a", "train/b", "test/d"], "lacks: 'd'"),
        (["."], "no class folders"),
        ([], "no class folders"),
        (["a", "b", "copy/a", "copy/b"], "named like the classes beside it"),
        (["val/a", "test/a"], "no train folder"),
        (["train/a", "train/b", "val/a", "valid/a"], "several validation folders"),
        (["train/steam", "car/suv"], "could be a split, or a class"),
    ],
)
def test_unclear_layouts_are_refused(folders, message):
    Path("data").mkdir()
    with pytest.raises(UserError, match=message):
        load(write_tree("data", folders, count=1))
