import collections
from pathlib import Path

import numpy as np
import pytest

from research.data.config import DataConfig
from research.experiments.configs import Audit
from research.experiments.data_audit import audit
from research.reports.audit import summary
from research.runs.workdir import Workdir
from tests.helpers import read_csv, write_image, write_tree


def run(source):
    folder = audit.run(Audit(DataConfig(source=source)), Workdir("audit"))
    findings = collections.defaultdict(list)
    for row in read_csv(folder.path / "findings.csv"):
        findings[row["kind"], row["finding"]].append(row["example"])
    by_kind = collections.defaultdict(list)
    for (kind, _), examples in findings.items():
        by_kind[kind].append(set(examples))
    return folder, by_kind


def test_finds_what_was_planted_in_real_images(sample):
    x, y = sample.train.load()[:1500], sample.train.labels[:1500].copy()
    test_x, test_y = sample.test.load()[:100], sample.test.labels[:100]
    # Trousers, sneakers and boots, labelled as bags.
    mislabelled = [row for label in (1, 7, 9) for row in np.flatnonzero(y == label)[20:24]]
    y[mislabelled] = 8
    names = [f"train/{label}/{row}.png" for row, label in enumerate(y)]
    for name, image in zip(names, x, strict=True):
        write_image(f"data/{name}", image)
    for row, image in enumerate(test_x):
        write_image(f"data/test/{test_y[row]}/{row}.png", image)
    leaks = [{names[row], f"test/{y[row]}/leak{row}.bmp"} for row in range(5)]
    near = [{names[row], f"test/{y[row]}/near{row}.jpg"} for row in range(5, 10)]
    for row in range(5):
        write_image(f"data/test/{y[row]}/leak{row}.bmp", x[row])
        enlarged = x[5 + row].repeat(3, axis=0).repeat(3, axis=1)
        write_image(f"data/test/{y[5 + row]}/near{5 + row}.jpg", enlarged, quality=70)
    write_image(f"data/train/{y[10]}/copy.png", x[10])
    Path("data/train/0/broken.jpg").write_bytes(b"")

    folder, found = run("data")
    assert sorted(map(sorted, found["leak"])) == sorted(map(sorted, leaks))
    assert all(pair in found["near-leak"] for pair in near)
    assert len(found["near-leak"]) + len(found["near-duplicate"]) < 15
    assert found["duplicate"] == [{names[10], f"train/{y[10]}/copy.png"}]
    assert found["unreadable"] == [{"train/0/broken.jpg"}]
    assert sum({names[row]} in found["label"] for row in mislabelled) >= 10
    assert len(found["label"]) < 0.05 * len(x)

    result = folder.read_result()
    assert result["splits"] == {"train": 1502, "test": 110}
    assert result["classes"]["8"] == [np.sum(y == 8), np.sum(test_y == 8) + np.sum(y[:10] == 8)]
    assert (result["sizes"], result["modes"]) == ({"28 x 28": 1606, "84 x 84": 5}, {"L": 1611})
    assert "train/0/broken.jpg" in summary(folder)


def test_reports_what_an_experiment_would_refuse_and_can_be_repeated_after_a_repair():
    write_tree("data", ["train/a", "train/b", "test/b", "test/d"])
    write_image("data/train/b/same.png", np.zeros((6, 6, 3), np.uint8))
    write_image("data/train/a/same.png", np.zeros((6, 6, 3), np.uint8))
    first, _ = run("data")
    assert "'d'" in summary(first)
    assert read_csv(first.path / "findings.csv")[0]["detail"] == "labels differ"
    Path("data/train/a/same.png").unlink()
    second, found = run("data")
    assert second.path != first.path
    assert not found["duplicate"]


@pytest.mark.parametrize("labels", [[0, 1] * 5, np.arange(10) / 3])
def test_takes_feature_vectors_and_notices_a_group_in_two_splits(labels):
    x = np.random.default_rng(0).random((20, 30))
    groups = {"groups_train": range(10), "groups_test": range(9, 19)}
    np.savez("data.npz", x_train=x[:10], y_train=labels, x_test=x[10:], y_test=labels, **groups)
    assert run("data.npz")[1]["group-leak"] == [{"train/9", "test/0"}]
