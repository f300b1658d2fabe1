"""Every file, column and label of a source is used, refused or named as unused."""

import os
from pathlib import Path

import numpy as np
import pytest

from research.base.errors import UserError
from tests.helpers import label_names, load, write_image, write_tree


def table(header, rows):
    for number in range(len(rows)):
        write_image(f"data/images/{number}.png")
    lines = [f"file,{header}", *(f"{number}.png,{row}" for number, row in enumerate(rows))]
    Path("data/labels.csv").write_text("\n".join(lines), "utf-8")
    return "data"


def arrays(y, **more):
    np.savez("data.npz", x=np.arange(len(y))[:, None], y=y, **more)
    return "data.npz"


def test_a_table_in_each_split_folder_wins_over_shard_folders():
    for split in ("train", "test"):
        write_tree(f"data/{split}", ["part0", "part1"], 4)
        rows = [f"part{p}/{n}.png,{('ant', 'bee')[n % 2]}" for p in (0, 1) for n in range(4)]
        Path(f"data/{split}/metadata.csv").write_text("\n".join(["file_name,label", *rows]))
    data = load("data")
    assert (data.class_names, len(data.train), data.test.names[1]) == (
        ("ant", "bee"),
        8,
        "test/part0/1.png",
    )
    assert label_names(data, "test") == ["ant", "bee"] * 4
    assert load("data", split_rules=1).class_names == ("part0", "part1")  # As stored runs read it.


@pytest.mark.parametrize(
    ("files", "classes"),
    [
        ({"{split}.txt": "{name}/{n}.png {number}"}, ("0", "1")),
        ({"{split}_list.txt": "{name}/{n}"}, ("red ant", "bee")),
        ({"{split}.csv": "{name}/{n}.png"}, ("red ant", "bee")),
        ({"splits.csv": "{name}/{n}.png,{split}"}, ("red ant", "bee")),
    ],
)
def test_lists_of_splits_beside_class_folders_are_followed(files, classes):
    ((pattern, row),) = files.items()
    names = ("ant", "bee") if row == "{name}/{n}" else ("red ant", "bee")
    write_tree("data", names, 6)
    for number, name in enumerate(names):
        for n in range(6):
            keys = {"split": ("train", "test")[n % 2], "name": name, "n": n, "number": number}
            path = Path("data", pattern.format(**keys))
            header = (
                ""
                if path.exists() or path.suffix == ".txt"
                else "file,split\n"
                if "," in row
                else "file\n"
            )
            with path.open("a") as file:
                file.write(f"{header}{row.format(**keys)}\n")
    data = load("data")
    assert sorted(data.test.names) == sorted(f"{name}/{n}.png" for name in names for n in (1, 3, 5))
    assert set(data.class_names) == (set(classes) if classes[0] == "0" else set(names))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "metadata.jsonl",
            '{"file_name": "a/0.png", "label": 1}\n{"file_name": "a/1.png", "label": 0}',
        ),
        ("meta/test.txt", "a/0\nb/1\n"),
        ("test.txt", "a/0.png\nb/1.png\n"),
        ("annotations.json", '{"0.png": "x", "1.png": "y"}'),
        ("a/grades.csv", "0.png,x\n1.png,y\n"),
        ("imagelabels.mat", "binary"),
    ],
)
def test_a_label_file_that_cannot_be_read_is_refused_unless_folders_are_asked_for(name, content):
    path = write_tree("data", "ab") / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(content)
    with pytest.raises(UserError, match=f"{name} seems to hold labels or splits"):
        load("data")
    assert load("data", label_column="folder").class_names == ("a", "b")


def test_a_table_with_an_unknown_label_column_is_not_passed_over_but_a_licence_is(capsys):
    write_tree("data", "ab")
    rows = [f"{folder}/{n}.png,g{n % 2}" for folder in "ab" for n in range(5)]
    Path("data/LICENSE.txt").write_text("\n".join(rows))
    assert load("data").class_names == ("a", "b")
    assert "not named as images: LICENSE.txt" in capsys.readouterr().err
    Path("data/sheet.csv").write_text("\n".join(["file,grade", *rows]))
    with pytest.raises(UserError, match="Which column .* The columns are file, grade"):  # noqa: RUF043
        load("data")
    assert load("data", label_column="grade").class_names == ("g0", "g1")
    assert load("data", label_column="folder").class_names == ("a", "b")


@pytest.mark.parametrize("stray", ["a/preview.png", "preview.png", "thumbs/a.png", "a/old/1.png"])
@pytest.mark.parametrize("layout", ["{label}/{split}", "{split}/{label}"])
def test_a_stray_image_is_named_and_leaves_the_test_split_alone(stray, layout, capsys):
    write_tree(
        "data", [layout.format(label=c, split=s) for c in "ab" for s in ("train", "test")], 3
    )
    write_image(f"data/{stray}")
    data = load("data")
    assert (len(data.train), len(data.test), data.class_names) == (6, 6, ("a", "b"))
    assert all("test/" in name for name in data.test.names)
    assert stray in capsys.readouterr().err


def test_many_images_outside_the_split_folders_are_refused():
    write_tree("data", ["a/train", "a/test", "b"])
    with pytest.raises(UserError, match="but 5 are not, such as b/0.png"):  # noqa: RUF043
        load("data")
    assert len(load("data", split_column="off").test) == 3


@pytest.mark.parametrize(
    "both",
    ["spot|streak", "spot; streak", '"spot,streak"', "spot streak", "\"['spot', 'streak']\""],
)
def test_several_labels_in_a_cell_are_no_class(both):
    with pytest.raises(UserError, match="looks like several labels"):
        load(table("label", ["spot", "streak", both] * 5))
    assert len(load("data", target="class").class_names) == 3


def test_names_with_spaces_and_commas_are_classes():
    names = ["hot dog", "dog", "sea lion", "lion", '"tench, Tinca tinca"', "T-shirt/top"]
    assert len(load(table("label", names * 5)).class_names) == 6


@pytest.mark.parametrize("count", [1, 30])
def test_minus_one_among_class_numbers_is_unlabelled(count):
    data = load(arrays([*range(1, 11)] * 5 + [-1] * count))
    assert (len(data.class_names), len(data.train) + len(data.test)) == (10, 50)


def test_minus_one_is_a_class_only_where_that_is_clear():
    assert load(arrays([-1, 1] * 10)).class_names == ("-1", "1")
    assert load(arrays([-2, -1, 0, 1] * 10)).class_names == ("-2", "-1", "0", "1")
    assert load(arrays([0, 1] * 10 + [-1])).class_names == ("0", "1")
    with pytest.raises(UserError, match="The labels are -1, 0 and 1"):
        load(arrays([-1, 0, 1] * 10))
    assert len(load("data.npz", target="class").class_names) == 3
    assert len(load("data.npz", classes="0,1").class_names) == 2
    ages = load(arrays([*np.arange(20, 60) + 0.5, -1]))
    assert (len(ages.train) + len(ages.test), ages.train.labels.min() > 0) == (40, True)


@pytest.mark.parametrize(
    "other", ["red\u00a0ant", "red  ant", "red\u3000ant", "red ant\u200b", "\uff52ed ant"]
)
def test_names_that_differ_in_unicode_form_or_kind_of_space_are_one_class(other):
    assert load(table("label", ["red ant", "red ant", other, "bee"] * 4)).class_names == (
        "bee",
        "red ant",
    )
    write_tree("folders", ["train/red ant", "train/bee", f"test/{other}"])
    assert label_names(load("folders"), "test") == ["red ant"] * 5


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_file_linked_into_two_classes_is_refused(link):
    write_tree("data", "ab")
    Path("data/b/copy.png").write_bytes(Path("data/a/0.png").read_bytes())
    assert load("data").class_names == ("a", "b")
    link(os.path.abspath("data/a/1.png"), "data/b/link.png")
    with pytest.raises(UserError, match=r"a/1\.png and b/link\.png are links to one file"):
        load("data")


def test_ages_do_not_become_classes_unasked():
    ages = [*range(18, 48)] * 3
    write_tree("folders", map(str, range(18, 48)), 1)
    for source, keys in (
        (arrays(ages), {}),
        (table("label", ages), {}),
        ("folders", {}),
    ):
        with pytest.raises(UserError, match="30 whole numbers from 18 to 47"):
            load(source, **keys)
        assert load(source, target="number").class_names == ()
    assert len(load("data.npz", target="class").class_names) == 30
    with pytest.raises(UserError, match="from 0 to 29"):
        load(table("age", [*range(30)] * 3), label_column="age")


def test_class_numbers_stay_classes():
    assert len(load(arrays([*range(100)] * 3)).class_names) == 100
    assert len(load(table("class_id", [*range(100, 400, 10)] * 3)).class_names) == 30
    assert len(load(write_tree("ids", map(str, range(100, 400, 10)), 3)).class_names) == 30


PATIENTS = [(("heads", "tails")[p % 2], f"P{p}") for p in range(20) for _ in range(3)]


@pytest.mark.parametrize(
    "header", ["case_id", "participant", "Video", "slideID", "scan no", "ID_patient"]
)
def test_a_column_of_repeated_ids_is_the_group(header):
    data = load(table(f"label,{header}", [f"{label},{patient}" for label, patient in PATIENTS]))
    assert (len(set(data.test.groups)), len(data.test)) == (4, 12)
    assert not any(load("data", group_column="off").test.groups)


def test_so_is_such_an_array():
    labels, patients = zip(*PATIENTS, strict=True)
    assert len(set(load(arrays(labels, patient_ids=patients)).test.groups)) == 4


def test_of_nested_ids_the_outer_is_taken():
    rows = [f"{label},{n // 2}-{p},{p}" for n, (label, p) in enumerate(PATIENTS)]
    assert load(table("label,study_id,case", rows)).group_column == "case"


@pytest.mark.parametrize(
    ("header", "cell"), [("herkunft", "{p}"), ("site_id", "{site}"), ("video,case", "{n},{p}")]
)
def test_in_doubt_it_asks(header, cell):
    rows = [
        f"{label},{cell.format(p=p, site=n % 3, n=n % 7)}" for n, (label, p) in enumerate(PATIENTS)
    ]
    with pytest.raises(UserError, match="look like IDs of related images"):
        load(table(f"label,{header}", rows))


def test_other_columns_are_named_as_unused(capsys):
    rows = [
        f"{label},{n % 2},{n % 13 + 20},{n},{len(label) + (label == 'heads')}"
        for n, (label, _) in enumerate(PATIENTS)
    ]
    assert not any(load(table("label,sex,patient_age,row_id,label_id", rows)).train.groups)
    assert "not used: 'sex', 'patient_age', 'row_id', 'label_id'." in capsys.readouterr().err
