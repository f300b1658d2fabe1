"""Whole commands from cold, beside timm with AdamW: python -m benchmarks.recipes --cifar=DIR ..."""

import json
import os
import re
import subprocess
import sys
import tempfile
from typing import Any, NamedTuple

import numpy as np
from absl import app, flags

from benchmarks.harness import (
    in_fresh_process,
    print_header,
    print_row,
    run_main,
    saved,
    timed,
    verdict,
)
from research.base.config import as_dict
from research.data.dataset import load_dataset
from research.experiments.catalog import shipped

SOURCES = {
    "Fashion-MNIST": flags.DEFINE_string("fashion", None, "Fashion-MNIST's IDX files."),
    "CIFAR-10": flags.DEFINE_string("cifar", None, "CIFAR-10 as folders of images."),
}
ONLY = flags.DEFINE_string("only", "^vit", "Run the configs whose names match this pattern.")


class Case(NamedTuple):
    config: str
    data: str
    recipe: dict[str, Any]  # timm's, as `timm_train.Recipe`.
    accuracy: float | None = None  # Ours should reach it in half the time that timm needs.


# timm's epochs must be no more than it needs to reach the accuracy, or the ratio flatters us.
_FASHION = {"epochs": 10, "batch_size": 128, "learning_rate": 2e-3, "weight_decay": 0.05}
_PHOTOS = _FASHION | {"epochs": 30, "learning_rate": 1.5e-3, "flip": True, "crop": 1}
_ON_A_GPU = {"epochs": 100, "batch_size": 512, "learning_rate": 2e-3, "weight_decay": 0.05}
_ON_A_GPU |= {"flip": True, "crop": 4, "strong": True, "bfloat16": True, "compiled": True}
CASES = [
    Case("vit", "Fashion-MNIST", _FASHION, 0.89),
    Case("vit_photos", "CIFAR-10", _PHOTOS, 0.7),
    *(Case(f"cifar10/{family}", "CIFAR-10", _ON_A_GPU) for family in ("vit", "tnt", "swin")),
]


def ours(case: Case, source: str, folder: str) -> tuple[float, float, float]:
    """Seconds, and the validation and test accuracies."""
    seconds, _ = run_main(folder, f"--config={case.config}", f"--config.data.source={source}")
    result = saved(folder)
    return seconds, result["validation"]["accuracy"], result["test"]["accuracy"]


def theirs(case: Case, source: str, folder: str) -> tuple[float, float, float]:
    """On the same model and splits. Decoding the images is left out of its time."""
    in_fresh_process(save_splits, case.config, source, file := f"{folder}/splits.npz")
    given = map(json.dumps, (as_dict(shipped(case.config).model), case.recipe))
    command = [sys.executable, "-m", "benchmarks.timm_train", file, *given]
    environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor"}
    seconds, output = timed(lambda: subprocess.check_output(command, env=environment))
    result = json.loads(output)
    return seconds, result["validation"], result["test"]


def save_splits(name: str, source: str, file: str) -> None:
    config = shipped(name).data
    config.source = source
    data, arrays = load_dataset(config), {}
    for title, split in zip(
        ("train", "validation", "test"), (*data.hold_out(), data.test), strict=True
    ):
        arrays |= {f"x_{title}": split.load(), f"y_{title}": split.labels.astype(np.int64)}
    np.savez(file, **arrays)


def main(_: list[str]) -> None:
    columns = ["Config", "Data", "Trainer", "Seconds", "Validation", "Test", "Speed-up", "Target"]
    print_header(["jax", "torch", "timm"], columns)
    for case in CASES:
        if (source := SOURCES[case.data].value) and re.search(ONLY.value, case.config):
            with tempfile.TemporaryDirectory() as folder:
                peer, own = (run(case, source, folder) for run in (theirs, ours))
            ratio, target = verdict(peer[0] / own[0], case.accuracy and 2)
            rows = [
                (f"timm, {case.recipe['epochs']} epochs", *peer, "", ""),
                ("Ours", *own, ratio, target),
            ]
            for trainer, seconds, validation, test, *ends in rows:
                short = f", short of {case.accuracy:.0%}" if test < (case.accuracy or 0) else ""
                scores = f"{validation:.2%}", f"{test:.2%}{short}"
                print_row(f"`{case.config}`", case.data, trainer, seconds, *scores, *ends)


if __name__ == "__main__":
    app.run(main)
