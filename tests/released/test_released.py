"""What earlier releases stored still opens, whole, and gives the same numbers.

format_1.tar.xz, which record.py wrote, is always read. So is a larger archive of runs on real
images, where it lies beside the checkout.
"""

import csv
import io
import json
import os
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import numpy as np
import pytest
import xxhash

import research
from research import evaluate, predict, report
from tests.helpers import ROOT, read_csv

pytestmark = pytest.mark.usefixtures("hasty")
SMALL = Path(__file__).with_name("format_1.tar.xz")
LARGE = ROOT.parent / "shared" / "data" / "released-runs.tar.xz"
with_large = pytest.mark.skipif(not LARGE.exists(), reason=f"needs {LARGE.name}")

SMALL_RUNS = {"knn": "wide", "logistic": "deep", "vit": "table", "own": "wide", "whole": "wide"}
LARGE_RUNS = ("knn", "logistic", "mlp", "vit", "tnt", "swin", "resnet", "igpt", "features", "own")
BOTH = [SMALL, pytest.param(LARGE, marks=with_large)]
RUNS = [
    *(pytest.param(SMALL, name, images, id=name) for name, images in SMALL_RUNS.items()),
    *(pytest.param(LARGE, n, "data/test", id=f"large-{n}", marks=with_large) for n in LARGE_RUNS),
]


@pytest.fixture
def unpack(monkeypatch):
    def into_working_folder(archive):
        with tarfile.open(archive) as tar:
            tar.extractall("unpacked", filter="data")
        monkeypatch.chdir(next(Path("unpacked").iterdir()))

    return into_working_folder


def rows_of(output, header):
    return list(csv.DictReader(io.StringIO(output[output.index(header) :])))


def check_predictions(output, name):
    expected = read_csv(f"expected/{name}.csv")
    found = rows_of(output, "file,prediction")[: len(expected)]
    assert [(r["file"], r["prediction"]) for r in found] == [
        (r["file"], r["prediction"]) for r in expected
    ]
    np.testing.assert_allclose(
        *([float(row["probability"]) for row in rows] for rows in (found, expected)), atol=1e-4
    )


def validation_losses(run):
    lines = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    return {line["step"]: line["loss"] for line in lines if line["split"] == "validation"}


@pytest.mark.parametrize(("archive", "name", "images"), RUNS)
def test_a_run_predicts_as_it_did_and_its_page_rebuilds(archive, name, images, unpack, command):
    unpack(archive)
    result = Path(f"runs/{name}/result.json").read_bytes()
    trust = ["--trust_code"] if name == "own" else []  # It stored code, which someone else trained.
    status, output = command(f"--workdir=runs/{name}", images, *trust, module=predict)
    assert status == 0, output
    check_predictions(output, name)

    run = research.load(f"runs/{name}", trust_code=bool(trust))
    assert run.metrics[-1]["accuracy"] == run.result["test"]["accuracy"]
    Path(f"runs/{name}/report.html").unlink(missing_ok=True)
    assert command(f"runs/{name}", module=report)[0] == 0
    assert f"{run.result['test']['accuracy']:.2%}" in Path(f"runs/{name}/report.html").read_text()
    assert Path(f"runs/{name}/result.json").read_bytes() == result


@pytest.mark.parametrize(("name", "source"), SMALL_RUNS.items())
def test_a_runs_test_split_is_cut_again_as_it_was(name, source, unpack, command):
    unpack(SMALL)
    flags = f"--workdir=runs/{name}", "--split=test", "--trust_code"
    status, output = command(*flags, source, module=evaluate)
    assert status == 0, output
    found = json.JSONDecoder().raw_decode(output)[0]
    for key, expected in json.loads(Path(f"expected/{name}.json").read_text()).items():
        assert found[key] == pytest.approx(expected, abs=1e-4), key


@pytest.mark.parametrize("archive", BOTH, ids=["small", "large"])
def test_an_exported_model_predicts_as_it_did(archive, unpack, command):
    unpack(archive)
    images = "table" if archive == SMALL else "data/test"
    status, output = command("--pretrained=vit.safetensors", images, module=predict)
    assert status == 0, output
    check_predictions(output, "vit.safetensors")


@pytest.mark.parametrize("archive", BOTH, ids=["small", "large"])
def test_a_studys_report_rebuilds_with_the_same_table(archive, unpack, command):
    unpack(archive)
    for name in ("report.html", "table.csv", "table.tex"):
        Path("runs/study", name).unlink(missing_ok=True)
    assert command("runs/study", module=report)[0] == 0
    found = read_csv("runs/study/table.csv")
    for row, expected in zip(found, read_csv("expected/study.csv"), strict=True):
        assert row.items() >= expected.items()
    assert all(Path("runs/study", name).exists() for name in ("report.html", "figures/ranking.pdf"))


def test_a_study_gains_a_seed_without_repeating_its_runs(unpack, command):
    unpack(SMALL)
    flags = Path("study.txt").read_text().replace("seed=0,1", "seed=0,1,2").split()
    status, output = command(*flags, "--workdir=runs/study", "--any_code")
    assert (status, "2 to run, and 4 done before" in output) == (0, True), output
    records = [json.loads(p.read_text()) for p in Path("runs/study/runs").glob("*/config.json")]
    assert len(records) == 6
    assert all(record["scored_on"] == records[0]["scored_on"] for record in records)


@with_large
def test_an_audits_page_rebuilds(unpack, command):
    unpack(LARGE)
    Path("runs/audit/report.html").unlink()
    status, output = command("runs/audit", module=report)
    assert (status, "train (72), test (18)" in output) == (0, True)
    assert Path("runs/audit/report.html").exists()


def test_an_unfinished_run_is_found_under_its_default_name(unpack, command):
    unpack(SMALL)
    config = json.loads(Path("runs/unfinished/config.json").read_text())["config"]
    config["data"]["source"] = os.path.abspath("wide")
    digest = xxhash.xxh3_64_hexdigest(json.dumps(config, sort_keys=True).encode())
    Path("runs/unfinished").rename(f"runs/mlp-wide-{digest[:8]}")
    flags = Path("unfinished.txt").read_text().split()
    assert "Resuming from step 24" in command(*flags, "--any_code")[1]
    assert "already finished" in command(*flags, "--any_code")[1]
    assert "Resuming" not in command(*flags, "--fresh")[1]
    fresh = json.loads(Path(f"runs/mlp-wide-{digest[:8]}-2/config.json").read_text())
    assert (fresh["config"]["data"]["resize"], "inherited" in fresh) == ("auto", False)


def test_an_unfinished_run_ends_as_the_one_that_never_stopped(unpack, command):
    unpack(SMALL)
    flags = [*Path("unfinished.txt").read_text().split(), "--workdir=runs/unfinished"]
    status, output = command(*flags)
    assert (status, "add --any_code" in output) == (1, True), output
    status, output = command(*flags, "--any_code")
    assert (status, "Resuming from step 24" in output) == (0, True), output
    whole = validation_losses("runs/whole")
    assert validation_losses("runs/unfinished") == pytest.approx(whole, abs=1e-4)
    assert list(whole) == [20, 40, 60]
    tested = [read_csv(f"runs/{name}/predictions.csv") for name in ("unfinished", "whole")]
    assert [row["example"] for row in tested[0]] == [row["example"] for row in tested[1]]


@with_large
def test_a_long_unfinished_run_continues(unpack):
    """It has 200,000 steps, so it is stopped again at its next checkpoint."""
    unpack(LARGE)
    before = Path("runs/unfinished/metrics.jsonl").read_text()
    words = Path("README.txt").read_text().splitlines()[-1].split()[1:]
    process = subprocess.Popen(
        [sys.executable, *words, "--any_code"],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stderr=subprocess.PIPE,
        text=True,
    )
    while process.poll() is None and not Path("runs/unfinished/checkpoints/2500").exists():
        time.sleep(0.01)
    process.send_signal(signal.SIGTERM)
    assert "Resuming from step 1,500 of 200,000" in (log := process.communicate()[1]), log
    assert process.returncode == 143
    after = Path("runs/unfinished/metrics.jsonl").read_text()
    assert after.startswith(before)
    assert json.loads(after.splitlines()[-1])["accuracy"] > 0.5
