from pathlib import Path

import pytest

from research.base.errors import UserError
from tests.helpers import label_names, load, write_image, write_tree

ROWS = [(f"{n:03}", "chat é" if n % 2 else "dog") for n in range(10)]


def table(header, row, end="\n"):
    lines = [row.format(id=id_, number=int(id_), label=label) for id_, label in ROWS]
    return end.join([*header, *lines]) + end


def read(text, **keys):
    for id_, _ in ROWS:
        write_image(f"data/images/{id_}.png")
    Path("data/labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load("data", **keys)


def pairs(data):
    names = [*data.train.names, *data.test.names]
    return sorted(zip(names, label_names(data, "train") + label_names(data, "test"), strict=True))


@pytest.mark.parametrize(
    "text",
    [
        table(["file,label"], "images/{id}.png,{label}"),
        table(["\ufeffFile Name;LABEL"], "{id}.png;{label}", "\r\n"),
        table(["sep=;", "Label;Image_ID"], "{label};{id}"),
        table(["id\tclass"], "{number}\t{label}"),
        table(["id,breed"], "{number}.0,{label}", "\r"),
        table(["My pets, 2026", "", ",,", "id,label,"], '"{id}", {label} ,\n,,'),
        table([",path,label,notes"], '{number},C:\\pets\\images\\{id}.PNG,{label},"a; b, c"'),
        table([], "{id}.png,{label}"),
        table(["Datei;Tier"], "{id}.png;{label}").replace("Datei;Tier", "Datei;Label"),
        table(["id,filename,label"], "x{number},{id}.png,{label}") * 2,
    ],
)
def test_tables_as_people_save_them_give_the_same_data(text):
    assert pairs(read(text)) == [(f"images/{id_}.png", label) for id_, label in ROWS]


def test_a_split_column_is_followed_and_hidden_labels_are_left_out():
    where = ["Train"] * 5 + ["valid"] * 2 + ["TEST"] * 3
    labels = ["0", "1.0", "0", "1", "1", "0", "1", "1", "NA", "-1"]
    rows = [
        f"{id_},{label},{split}" for (id_, _), label, split in zip(ROWS, labels, where, strict=True)
    ]
    data = read("\n".join(["id,label,split", *rows]))
    assert (data.class_names, len(data.train), len(data.validation)) == (("0", "1"), 5, 2)
    assert list(data.test.names) == ["images/007.png"]


def test_a_patient_column_keeps_patients_on_one_side():
    text = "id,label,Patient ID\n" + "".join(f"{i},{label},p{int(i) // 2}\n" for i, label in ROWS)
    assert len(set(read(text).test.groups)) == 1
    assert not any(read(text, group_column="off").test.groups)


def test_kaggles_layout_with_ids_shared_by_train_and_test():
    write_tree("data", ["train", "test"], count=10)
    rows = "".join(f"{n},{n % 2}\n" for n in range(10))
    Path("data/sample_submission.csv").write_text(f"id,label\n{rows}")
    Path("data/train.csv").write_text(f"id,label\n{rows}")
    Path("data/test.csv").write_text("id\n0\n1\n")
    assert all(name.startswith("train/") for name in load("data").test.names)
    Path("data/test.csv").write_text("id,label\n0,1\n1,0\n")
    assert list(load("data").test.names) == ["test/0.png", "test/1.png"]


def test_a_missing_image_is_never_replaced_by_its_namesake_in_another_split():
    write_tree("data", ["train", "test"], count=10)
    Path("data/train/3.png").unlink()
    Path("data/train.csv").write_text("id,label\n" + "".join(f"{n},{n % 2}\n" for n in range(10)))
    with pytest.raises(UserError, match=r"3 \(train.csv line 5\): No such file"):
        load("data")


@pytest.mark.parametrize(
    "tables",
    [
        {"labels.csv": "file,label\ntrain/0.png,a\ntrain/1.png,b\ntest/0.png,b"},
        {"all.csv": "file,label,is_test\ntrain/0.png,a,False\ntrain/1.png,b,0\ntest/0.png,b,TRUE"},
        {"train.csv": "0.png,a\n1.png,b", "test.csv": "0.png,b"},
    ],
)
def test_a_sources_own_split_is_used_however_it_is_given(tables, capsys):
    write_tree("data", ["train", "test"], count=2)
    for name, text in tables.items():
        Path("data", name).write_text(text)
    assert list(load("data").test.names) == ["test/0.png"]
    assert "no table lists: test/1.png" in capsys.readouterr().err


def test_fractions_are_regression_targets():
    data = read(table(["id;age"], "{id};{number},5"), label_column="Age", target="number")
    assert data.class_names == ()
    assert sorted([*data.train.labels, *data.test.labels]) == [n + 0.5 for n in range(10)]


def test_a_comma_that_may_mark_thousands_is_not_taken_for_a_decimal_point():
    with pytest.raises(UserError, match="'1,000' is not one"):
        read(table(["id;label"], "{id};1,{id}"), target="number")


def test_a_table_beside_subfolders_wins_only_if_it_labels_them_all():
    write_tree("data", ["part1", "part2"])
    Path("data/log.csv").write_text("epoch,loss\n1,0.5\n")
    assert load("data").class_names == ("part1", "part2")
    rows = [f"part{part}/{n}.png,{'xy'[part - 1]}\n" for part in (1, 2) for n in range(5)]
    Path("data/labels.csv").write_text("".join(["file,label\n", *rows]))
    assert load("data").class_names == ("x", "y")
    Path("data/labels.csv").write_text("".join(["file,label\n", *rows[1:]]))
    with pytest.raises(UserError, match=r"labels 9 images and the folders .* label 10"):
        load("data")


CLEAN = table(["id,label"], "{id},{label}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "404,dog\n405,dog\n", r"404 \(labels.csv line 12\): No such file.*\n  405 "),
        (CLEAN + "elsewhere/001,dog\n", r"elsewhere/001 \(labels.csv line 12\): No such"),
        (CLEAN.replace("004,dog", '004,"dog'), "line 6 is not CSV"),
        (table(["id,label,group,patient"], "{id},{label},g,p{number}"), "data.group_column"),
        ("id,label\n404,dog\n", "No image in"),
        ("id,label,split\n001,a,train\n002,a,test\n003,a,\n", "line 4 has the split ''"),
        (
            table(["id,label"], "{id},{number}.5").replace("3.5", "about 3"),
            "'about 3' is not a plain",
        ),
        (CLEAN + "001,dog\n", "line 12 has images/001.png as 'dog' in train, but line 3"),
        (CLEAN.replace("000,dog", "000,Dog"), "both 'Dog' and 'dog'"),
        (CLEAN.replace("000,dog", "000,dog, small"), "line 2 has more cells"),
        ("id,label\n001,1\n002,01\n", "both '01' and '1'"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (table(["id,colour,kind"], "{id},red,{label}"), "data.label_column"),
        (table(["id,label,target"], "{id},{label},{number}"), "could be 'label' or 'target'"),
        (table(["id,label,split"], "{id},{label},A"), "line 2 has the split 'A'"),
        (table(["id;label"], "{id};{number},5"), "data.target"),
        ("", "no column of image files"),
        ("id,label\n", "lists no images"),
    ],
)
def test_unclear_tables_are_refused_by_line(text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def test_an_id_that_fits_two_files_is_refused():
    write_image("data/images/003.jpg")
    with pytest.raises(UserError, match=r"could be images/003\.jpg, images/003\.png"):
        read(CLEAN)
