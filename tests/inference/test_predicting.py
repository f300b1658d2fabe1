import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import research
from research import evaluate, predict
from research.base.errors import UserError
from tests.helpers import SMALL_MODELS, read_csv, trained, write_blobs, write_image

pytestmark = pytest.mark.usefixtures("hasty")
NAMES = ("=cmd()", "<b>café", "a, b")


@pytest.fixture
def photos():
    """Noisy colours, at sizes that differ."""
    rng = np.random.default_rng(0)
    for split, count in (("train", 12), ("test", 6)):
        for colour, name in enumerate(NAMES):
            for number in range(count):
                tint = 40 * np.eye(3)[colour] + rng.integers(0, 50, 3)
                pixels = rng.integers(0, 150, (20 + number, 30, 3)) + tint
                write_image(f"d/{split}/{name}/{number}.jpg", pixels.astype(np.uint8))
    return "d"


def make_run(command, config, *keys, source="d"):
    keys = [f"data.source={source}", "data.image_size=8", *keys]
    status, output = command(
        f"--config={config}", "--workdir=run", *(f"--config.{k}" for k in keys)
    )
    assert status == 0, output
    return json.loads(Path("run/result.json").read_text())


def scores_of(command, *arguments):
    status, output = command("--workdir=run", *arguments, module=evaluate)
    assert status == 0, output
    return json.JSONDecoder().raw_decode(output)[0], output


@pytest.mark.parametrize(
    ("config", "keys"),
    [
        ("knn", ["vote=weighted"]),
        ("knn", ["k=3", "metric=l1", "data.memory_gb=1e-6"]),
        ("logistic", []),
        ("vit", ["steps=5", "batch_size=8", "model.depth=1", "model.patch_size=4"]),
        *(
            pytest.param(
                "vit", ["steps=5", "batch_size=8", f"model.name={name}"], marks=pytest.mark.slow
            )
            for name in SMALL_MODELS
        ),
    ],
)
def test_every_interface_repeats_the_runs_own_test(command, photos, config, keys):
    result = make_run(command, config, *keys)
    logged = {
        row["example"]: (row["prediction"], row["probability"])
        for row in read_csv("run/predictions.csv")
    }
    assert "<b>café" not in Path("run/report.html").read_text()
    shutil.rmtree("d/train")

    status, output = command("--workdir=run", "d/test", module=predict)
    rows = list(csv.DictReader(io.StringIO(output)))
    assert (status, list(rows[0])) == (0, ["file", "prediction", "probability"])
    assert {row["file"][2:]: (row["prediction"], row["probability"]) for row in rows} == logged

    scores, _ = scores_of(command, "d/test")
    assert (scores["accuracy"], scores["count"]) == (result["test"]["accuracy"], 18)

    run, files = research.load("run"), [row["file"] for row in rows]
    answers = [row["prediction"].lstrip("'") for row in rows]
    for form in (Path, Image.open, lambda file: np.asarray(Image.open(file))):
        assert run.predict([form(file) for file in files]).tolist() == answers
    assert run.predict(files[4]).tolist() == answers[4:5]
    features = run.features(files)
    distinct = 2 if "model.name=igpt_micro" in keys else 18  # A palette makes some images equal.
    assert 18 == len(features) >= len(np.unique(features, axis=0)) >= distinct
    assert config == "vit" or features.shape[1] == 192
    assert (run.config.data.image_size, run.metrics[-1]["split"]) == (8, "test")


def test_prediction_turns_a_photo_upright(command, photos):
    make_run(command, "knn", "k=1")
    upright, exif = Image.open(f"d/test/{NAMES[0]}/0.jpg"), Image.Exif()
    exif[0x0112] = 6
    upright.rotate(90, expand=True).save("sideways.png", exif=exif)
    features = research.load("run").features([upright, "sideways.png", Image.open("sideways.png")])
    assert np.ptp(features, axis=0).max() == 0


def test_a_broken_file_is_named_and_the_rest_are_predicted(command, photos, capsys):
    make_run(command, "knn", "k=1")
    Path("d/test/0.jpg").write_bytes(Path(f"d/test/{NAMES[0]}/0.jpg").read_bytes()[:400])
    with pytest.raises(UserError, match="1 of 19 files"):
        predict.main(["", "--workdir=run", "d/test"])
    output, messages = capsys.readouterr()
    assert "Cannot read d/test/0.jpg" in messages
    assert len(output.splitlines()) == 1 + 18


def test_evaluation_uses_the_runs_class_map_on_a_source_with_fewer_or_more(command, photos):
    make_run(command, "knn", "k=1")
    whole, _ = scores_of(command, "d")
    shutil.rmtree(f"d/test/{NAMES[1]}")
    assert scores_of(command, "d/test")[0]["recall"] == whole["recall"] | {NAMES[1]: None}
    write_image("d/test/zebra/0.png")
    assert (
        "does not know the classes 'zebra'"
        in command("--workdir=run", "d/test", module=evaluate)[1]
    )


def test_evaluation_leaves_out_what_the_run_learned_from(command, photos):
    result = make_run(command, "knn", "k=1", f"data.positive_class={NAMES[2]}", source="d/train")
    scores, messages = scores_of(command, "d/train")
    assert all(scores[key] == result["test"][key] for key in ("accuracy", "correct", "count"))
    assert "They are left out" in messages
    assert scores_of(command, "d/train", "--config.data.test_limit=5")[0]["count"] == 5
    scores, messages = scores_of(command, "d/train", "--split=all")
    assert (scores["count"], scores["leaked"], scores["clean"]["count"]) == (36, 29, 7)


def test_evaluation_cuts_a_missing_split_as_the_run_did(command, photos):
    keys = "steps=5", "batch_size=8", "data.seed=3", "data.validation_fraction=0.3"
    result = make_run(command, "mlp", *keys, source="d/train")
    shutil.move("d/train", "moved")
    for split in ("validation", "test"):
        scores, _ = scores_of(command, "moved", f"--split={split}")
        assert scores["count"] == result[split]["count"]
        assert scores["loss"] == pytest.approx(result[split]["loss"])
    status, output = command("--workdir=run", "d/test", "--split=validation", module=evaluate)
    assert (status, "not the data that the run cut one from" in output) == (1, True)


def test_evaluation_cuts_no_split_that_was_fitted_on_or_has_other_labels(command, photos):
    files = sorted(Path("d/train").rglob("*.jpg"))
    rows = [(file, number // 12, number % 3) for number, file in enumerate(files)]
    with open("t.csv", "w", newline="") as table:
        csv.writer(table).writerows([("file", "label", "second"), *rows])
    make_run(command, "knn", "k=1,3", source="t.csv")
    for flags, message in (
        (["--split=validation"], "fitted on its validation examples"),
        (["--split=test", "--config.data.label_column=second"], "not the data"),
    ):
        status, output = command("--workdir=run", "t.csv", *flags, module=evaluate)
        assert (status, message in output) == (1, True)


def test_evaluation_reads_the_column_that_the_run_was_trained_on(command, photos):
    files = sorted(Path("d/train").rglob("*.jpg"))
    for name, rows in (("a.csv", files[:24]), ("b.csv", files[24:])):
        with open(name, "w", newline="") as file:
            csv.writer(file).writerows(
                [
                    ("file", "label", "age"),
                    *((f, 0.5 + i, 1000.5 + i % 3) for i, f in enumerate(rows)),
                ]
            )
    make_run(command, "logistic", "data.label_column=age", source="a.csv")
    assert scores_of(command, "b.csv")[0]["rmse"] < 5
    output = command("--workdir=run", files[0], module=predict)[1]
    assert float(next(csv.DictReader(io.StringIO(output)))["prediction"]) == pytest.approx(
        1001, abs=3
    )


def test_arrays_on_another_scale_or_of_another_shape_are_refused():
    images = write_blobs(shape=(5, 7, 1))["x_test"]
    run = trained(model__hidden=4)
    expected = run.probabilities(images)
    for same in (images[..., 0], images.astype(int), np.repeat(images, 3, axis=3), list(images)):
        assert np.array_equal(run.probabilities(same), expected)
    for one in (images[3], images[3, ..., 0]):
        assert np.array_equal(run.probabilities(one), expected[3:4])
    for wrong, message in (
        (images / 255, "0 to 255"),
        (images.reshape(40, -1), "must be"),
        ([], "no images"),
    ):
        with pytest.raises(UserError, match=message):
            run.predict(wrong)


def test_what_is_not_a_finished_run_is_named(command, photos):
    write_blobs()
    trained(model__hidden=4)
    assert "Give it arrays" in command("--workdir=run", "d", module=predict)[1]
    assert "nowhere does not exist" in command("--workdir=run", "nowhere", module=predict)[1]
    assert "not a run folder" in command("--workdir=d", "d", module=predict)[1]
    shutil.rmtree("run/checkpoints/best")
    assert "missing or damaged" in command("--workdir=run", "blobs.npz", module=evaluate)[1]
    Path("run/result.json").unlink()
    assert "not finished" in command("--workdir=run", "d", module=predict)[1]
