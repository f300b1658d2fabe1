"""Statistics and tables, from run folders that are written by hand."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import scipy.stats

from research import report
from tests.helpers import HOSTILE, read_csv, write_scored_run


@pytest.fixture
def compare(command):
    def call(*arguments):
        folders = sorted(Path().glob("r-*"))
        status, output = command(*folders, "--workdir=out", *arguments, module=report)
        assert status == 0, output
        return read_csv("out/table.csv"), output

    return call


@pytest.mark.parametrize("count", [2, 3, 10])
def test_means_spreads_and_paired_intervals_are_scipys(compare, count):
    rng = np.random.default_rng(count)
    plain = rng.uniform(0.5, 0.8, count)
    better = plain + rng.normal(0.1, 0.01, count)
    for number, seed in enumerate(rng.permutation(count).tolist()):
        write_scored_run(f"r-a{seed}", plain[seed], seed, batch_size=1)
        write_scored_run(f"r-b{number}", better[seed], seed, batch_size=2)
    (best, baseline), _ = compare()
    expected = {
        "mean": better.mean(),
        "std": scipy.stats.tstd(better),
        "runs": count,
        "difference": (better - plain).mean(),
        **dict(
            zip(
                ("difference_low", "difference_high"),
                scipy.stats.ttest_rel(better, plain).confidence_interval(),
                strict=True,
            )
        ),
    }
    assert {key: float(best[f"validation_{key}"]) for key in expected} == pytest.approx(expected)
    assert (best["batch_size"], baseline["validation_difference"]) == ("2", "")
    assert {path.name for path in Path("out/figures").iterdir()} >= {"ranking.pdf", "ranking.svg"}


def test_a_variant_with_a_diverged_run_is_shown_but_cannot_win(compare):
    for seed, (lucky, steady) in enumerate([(0.9, 0.5), (0.8, 0.6), (None, 0.7)]):
        write_scored_run(f"r-a{seed}", steady, seed, batch_size=1)
        write_scored_run(f"r-b{seed}", lucky, seed, batch_size=2)
    (first, second), output = compare()
    assert (
        first["batch_size"],
        second["rank"],
        second["diverged"],
        second["validation_pairs"],
    ) == ("1", "", "1", "2")
    for text in (
        output,
        *(Path("out", name).read_text() for name in ("table.md", "table.tex", "report.html")),
    ):
        assert "2 of 3 (1 diverged)" in text


def test_a_lower_loss_ranks_higher(compare):
    write_scored_run("r-a", 0.9, batch_size=1)
    write_scored_run("r-b", 0.1, batch_size=2)
    assert [row["batch_size"] for row in compare("--metric=loss")[0]] == ["2", "1"]


@pytest.mark.parametrize(
    ("seed", "changes", "flags", "variants"),
    [
        (1, {}, [], 1),
        (0, {}, [], 2),
        (1, {"fingerprint": {"train": "other"}}, [], 2),
        (1, {"code": {"models/mlp.py": "edited"}}, [], 2),
        (1, {"code": {"models/mlp.py": "edited"}}, ["--any_code"], 1),
    ],
)
def test_only_new_seeds_of_the_same_data_and_code_are_pooled(
    compare, seed, changes, flags, variants
):
    write_scored_run("r-a", 0.5)
    record = write_scored_run("r-b", 0.6, seed) / "config.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | changes))
    assert len(compare(*flags)[0]) == variants


@pytest.mark.parametrize(("content", "variants"), [("all", 1), ("edited", 2)])
def test_other_splits_are_pooled_only_if_the_examples_are_the_same(compare, content, variants):
    write_scored_run("r-a", 0.5)
    record = write_scored_run("r-b", 0.6, data={"source": "d", "seed": 1}) / "config.json"
    record.write_text(record.read_text().replace('"all"', f'"{content}"').replace("these", "those"))
    assert len(compare()[0]) == variants


def test_different_losses_are_not_ranked_against_each_other(command):
    folders = write_scored_run("a", 0.5), write_scored_run("b", 0.6, loss="squared")
    assert "cannot be compared" in command(*folders, "--metric=loss", module=report)[1]


def test_runs_scored_on_other_examples_are_not_paired(compare):
    write_scored_run("r-a", 0.5, batch_size=1)
    record = write_scored_run("r-b", 0.6, batch_size=2) / "config.json"
    record.write_text(record.read_text().replace("these", "those"))
    rows, output = compare()
    assert [row["validation_difference"] for row in rows] == ["", ""]
    assert "validated on other examples" in output


@pytest.fixture
def hostile(compare):
    for number, name in enumerate(HOSTILE):
        for seed in (0, 1):
            write_scored_run(
                f"r-{number}{seed}", 0.9 - number / 20 - seed / 9, seed, positive_class=name
            )
    return compare()[0]


def test_users_text_stays_text_in_every_table(hostile):
    assert [row["positive_class"].removeprefix("'") for row in hostile] == list(HOSTILE)
    assert not any(row["positive_class"].startswith("=") for row in hostile)
    lines = [line for line in Path("out/table.md").read_text().splitlines() if line.startswith("|")]
    assert len({line.replace("\\\\", "").replace("\\|", "").count("|") for line in lines}) == 1
    assert "<script" not in Path("out/table.md").read_text().replace("\\<", "")
    assert "\\input" not in Path("out/table.tex").read_text()


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")),
    reason="needs pdflatex and pdftotext",
)
def test_the_latex_table_and_a_figure_compile(hostile):
    body = r"\input{out/table.tex}\par\includegraphics{out/figures/ranking.pdf}"
    preamble = r"\documentclass{article}\usepackage{graphicx}\pdfpagewidth=40cm"
    Path("paper.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}")
    done = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "paper.tex"], capture_output=True, check=False
    )
    assert done.returncode == 0, done.stdout[-2000:]
    text = subprocess.run(
        ["pdftotext", "paper.pdf", "-"], capture_output=True, text=True, check=True
    ).stdout
    assert all(part in text for part in ("<script>", "100% & $x", "84.44"))


def test_a_comparison_says_its_sizes_and_passes_over_an_earlier_one(compare):
    write_scored_run("r-a", 0.5, batch_size=1)
    write_scored_run("r-b", 0.6, batch_size=2)
    rows, output = compare()
    assert "Each score is on 40 validation examples." in output
    shutil.move("out", "r-earlier")
    again, output = compare()
    assert (again, "Passed over what has no scores: r-earlier" in output) == (rows, True)
