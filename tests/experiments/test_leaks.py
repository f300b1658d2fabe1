"""On labels that are coin tosses, no command reports a score that only a leak could give."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from research import evaluate, report
from tests.helpers import load, read_csv, scene, write_image

pytestmark = pytest.mark.usefixtures("hasty")
ONE_NN = "--config=knn", "--config.k=1", "--config.metric=l2"
MLP = "--config=mlp", "--config.steps=100", "--config.model.hidden=64", "--config.data.image_size=8"


def coin(number):
    return ("heads", "tails")[np.random.default_rng([number, 1]).integers(2)]


def write_scenes(**numbers):
    for split, own in numbers.items():
        for number in own:
            write_image(f"data/{split}/{coin(number)}/{number}.png", scene(number))


def result_of(command, *flags, source="data", workdir="run"):
    status, output = command(*flags, f"--config.data.source={source}", f"--workdir={workdir}")
    assert status == 0, output
    path = Path(workdir, "result.json")
    return json.loads(path.read_text()) if path.exists() else None, output


def scores_of(command, *arguments):
    status, output = command("--workdir=run", *arguments, module=evaluate)
    assert status == 0, output
    return json.JSONDecoder().raw_decode(output)[0]


def test_evaluation_leaves_out_other_images_of_the_training_patients(command):
    rng, rows = np.random.default_rng(0), []
    for patient in range(40):
        for visit in range(5):
            noisy = np.clip(scene(patient, 8) + rng.normal(0, 25, (8, 8, 3)), 0, 255)
            write_image(f"img/{patient}_{visit}.png", noisy.astype(np.uint8))
            rows.append(f"img/{patient}_{visit}.png,{coin(patient)},P{patient}")
    for name, own in (("all", rows), ("first", rows[::5]), ("later", rows[1::5])):
        Path(f"{name}.csv").write_text("\n".join(["file,label,kohorte", *own]))
    flags = *ONE_NN, "--config.data.group_column=kohorte"
    result, _ = result_of(command, *flags, "--config.data.train_limit=100", source="all.csv")
    scores = scores_of(command, "all.csv")
    assert (scores["count"], scores["accuracy"]) == (40, result["test"]["accuracy"])
    low, high = scores["intervals"]["accuracy"]
    assert high - low > 0.45  # It is 8 patients, and not 40 images.

    shutil.rmtree("run")
    result_of(command, *flags, source="first.csv")
    assert scores_of(command, "later.csv")["count"] == 8
    assert scores_of(command, "later.csv", "--config.data.group_column=off")["count"] == 40


def test_evaluation_leaves_out_resaved_copies_of_training_images(command):
    write_scenes(train=range(40), test=range(40, 50))
    result_of(command, *ONE_NN)
    for number in range(30, 60):
        larger = Image.fromarray(scene(number)).resize((90, 90))
        write_image(f"new/{coin(number)}/{number}.jpg", np.asarray(larger), quality=80)
    assert scores_of(command, "new")["count"] == 20


@pytest.mark.parametrize("flags", [ONE_NN, MLP])
def test_a_leak_in_the_sources_own_test_shows_wherever_the_score_does(command, flags):
    write_scenes(train=range(80), test=range(40, 120))
    result, output = result_of(command, *flags)
    rows = read_csv("run/predictions.csv")
    right = [r["label"] == r["prediction"] for r in rows if int(Path(r["example"]).stem) >= 80]
    test = result["test"]
    assert (test["count"], test["leaked"], test["clean"]["count"]) == (80, 40, 40)
    assert test["clean"]["accuracy"] == np.mean(right) < test["accuracy"] - 0.1
    assert scores_of(command, "data")["clean"]["accuracy"] == np.mean(right)
    shown = f"{100 * np.mean(right):.2f}"
    assert f"Clean test  {shown}% " in output
    assert f"<b>{shown}%</b> clean test accuracy" in Path("run/report.html").read_text()
    for kind in ("text", "markdown", "latex"):
        table = command("run", f"--format={kind}", "--metric=accuracy", module=report)[1]
        assert "Clean test accuracy" in table
        assert shown in table
    command("run", "--workdir=table", module=report)
    assert float(read_csv("table/table.csv")[0]["clean_test_mean"]) == np.mean(right)


def test_cuts_and_folds_never_validate_on_test_images(command):
    write_scenes(train=range(80), test=range(40, 120))
    assert all(int(Path(name).stem) < 40 for name in load("data").hold_out()[1].names)
    for method in ("folds", "loo"):
        flags = *ONE_NN, f"--config.validation={method}"
        assert result_of(command, *flags, workdir=method)[0]["validation"]["count"] == 40


def test_nothing_is_chosen_on_validation_images_that_are_in_another_split(command):
    write_scenes(train=range(40), val=range(40, 60), test=range(40, 60))
    result, _ = result_of(command, "--config=knn")
    assert (result["validation"]["method"], result["validation"]["count"]) == ("folds", 40)
    assert "20 of the source&#39;s 20 validation" in Path("run/report.html").read_text()
    write_scenes(val=[*range(5), *range(70, 77)])
    assert sorted(int(Path(name).stem) for name in load("data").validation.names) == [
        *range(70, 77)
    ]


def test_sweeping_the_data_seed_finds_no_effect_where_there_is_none(command):
    rng = np.random.default_rng(3)
    np.savez("data.npz", x=rng.normal(size=(300, 8)), y=rng.integers(0, 2, 300))
    flags = *ONE_NN[::2], "--sweep=k=1,3,5,9,15", "--sweep=data.seed=0,1,2,3,4,5,6,7,8,9", "--final"
    result_of(command, *flags, source="data.npz")
    rows = [row for row in read_csv("run/table.csv") if row["k"] != "1"]
    assert len(rows) == 4
    for row in rows:
        for split in ("validation", "test"):
            assert (
                float(row[f"{split}_difference_low"]) < 0 < float(row[f"{split}_difference_high"])
            )
            assert float(row[f"{split}_low"]) < 0.5 < float(row[f"{split}_high"])


@pytest.mark.parametrize("config", ["knn", "logistic"])
def test_imbalanced_classes_show_balanced_accuracy_and_the_majority_rate(command, config):
    rng = np.random.default_rng(0)
    np.savez("data.npz", x=rng.normal(size=(500, 3)), y=(np.arange(500) % 10 == 0).astype(int))
    result, output = result_of(command, f"--config={config}", source="data.npz")
    assert (result["test"]["accuracy"], result["test"]["balanced_accuracy"]) == (0.9, 0.5)
    assert "Test        90.00% (90 of 100), 95% interval 82.56% to 94.48%" in output
    assert "Balanced  50.00% (the majority class is 90.00% of the examples), 95%" in output
    page = Path("run/report.html").read_text()
    assert all(part in page for part in ("82.56% to 94.48%", "majority class is 90.00%"))
    table = command("run", "--metric=accuracy", module=report)[1]
    assert all(part in table for part in ("Test balanced accuracy", "[82.56, 94.48]", "is 90.0%"))


def test_runs_on_different_data_sets_are_ranked_apart(command):
    rng = np.random.default_rng(0)
    for name, gap in (("easy", 9), ("hard", 1)):
        y = np.arange(200) % 2
        np.savez(f"{name}.npz", x=rng.normal(size=(200, 2)) + gap * y[:, None], y=y)
    axes = "--sweep=data.source=easy.npz,hard.npz", "--sweep=k=1,15"
    assert command(*ONE_NN[::2], *axes, "--workdir=study")[0] == 0
    command(*sorted(Path("study/runs").iterdir()), "--workdir=lone", module=report)
    for folder, key in (("study", "data.source"), ("lone", "data")):
        rows = read_csv(f"{folder}/table.csv")
        assert [row["rank"] for row in rows] == ["1", "2", "1", "2"]
        assert rows[0][key] == rows[1][key] != rows[2][key] == rows[3][key]
        assert [bool(row["test_mean"]) for row in rows] == [True, False] * 2
        assert sorted(bool(row["validation_difference"]) for row in rows) == [
            False,
            False,
            True,
            True,
        ]
        assert all(abs(float(row["validation_difference"] or 0)) < 0.15 for row in rows)
