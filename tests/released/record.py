"""Writes an archive of small runs by a released commit, which test_released.py then opens.

    python tests/released/record.py CHECKOUT_OF_THE_RELEASE tests/released/format_N.tar.xz

The data is made to meet rules that a release may change: wide images, 16-bit images, near-copies,
groups, a limit on the training split, and no test split.
"""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

OWN = """\
import flax.linen as nn

from research.experiments.configs import TrainExperiment


class Net(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(self.num_classes)(nn.BatchNorm(not train)(x.reshape(len(x), -1)))


def get_config():
    config = TrainExperiment(steps=5)
    config.model.module = Net
    return config
"""
# Sends itself SIGTERM when it saves step 20.
STOPPING = """\
import runpy, signal
from research.runs.checkpoints import Checkpoints
save = Checkpoints.save
Checkpoints.save = lambda *a: (save(*a), a[1] == 20 and signal.raise_signal(signal.SIGTERM))
runpy.run_module("research.main", run_name="__main__")
"""
WIDE = "data.source=wide data.image_size=8"
MLP = f"mlp {WIDE} model.hidden=4 batch_size=8"
RUNS = {
    "knn": f"knn {WIDE} k=1,3 folds=3",
    "logistic": "logistic data.source=deep",
    "vit": "vit data.source=table data.image_size=8 steps=5 batch_size=8 "
    "model.width=6 model.depth=1 model.patch_size=4",
    "own": f"own.py {WIDE}",
    "whole": f"{MLP} steps=60 checkpoint_every=20 eval_every=20 data.train_limit=30",
}


def write_data():
    rng, rows = np.random.default_rng(0), ["file,label,patient_id"]
    for number in range(30):
        name = "abc"[number % 3]
        coarse = rng.integers(0, 200, (3, 6, 3), np.uint8)
        coarse[..., number % 3] += 50
        picture = Image.fromarray(coarse).resize((32, 16), Image.Resampling.BICUBIC)
        for quality in (95, 85):
            Path("wide", name).mkdir(parents=True, exist_ok=True)
            picture.save(f"wide/{name}/{number}_{quality}.jpg", quality=quality)
            rows.append(f"{name}/{number}_{quality}.jpg,{name},P{number // 2}")
        Path("deep", name).mkdir(parents=True, exist_ok=True)
        values = rng.integers(0, 2500, (4, 4)) + 600 * (number % 3)
        Image.fromarray(values.astype(np.uint16)).save(f"deep/{name}/{number}.png")
    shutil.copytree("wide", "table")
    Path("table/labels.csv").write_text("\n".join(rows))
    Path("own.py").write_text(OWN)


def flags(recipe):
    config, *keys = recipe.split()
    return [f"--config={config}", *(f"--config.{key}" for key in keys)]


def main(checkout, archive):
    environment = os.environ | {"PYTHONPATH": str(checkout), "RESEARCH_CACHE": tempfile.mkdtemp()}

    def python(*arguments, output=None, status=0):
        done = subprocess.run(
            [sys.executable, *arguments], env=environment, stdout=subprocess.PIPE, check=False
        )
        assert done.returncode == status, arguments
        if output:
            Path("expected", output).write_bytes(done.stdout)

    os.chdir(folder := tempfile.mkdtemp())
    write_data()
    Path("expected").mkdir()
    for name, recipe in RUNS.items():
        workdir, source = f"--workdir=runs/{name}", flags(recipe)[1].partition("=")[2]
        python("-m", "research.main", workdir, *flags(recipe))
        python("-m", "research.predict", workdir, source, output=f"{name}.csv")
        python("-m", "research.evaluate", workdir, "--split=test", source, output=f"{name}.json")
    python("-c", STOPPING, "--workdir=runs/unfinished", *flags(RUNS["whole"]), status=143)
    Path("unfinished.txt").write_text(" ".join(flags(RUNS["whole"])))
    study = [*flags(f"{MLP} steps=5"), "--sweep=optimizer.learning_rate=0.001,0.1"]
    study += ["--sweep=seed=0,1"]
    python("-m", "research.main", "--workdir=runs/study", *study)
    Path("study.txt").write_text(" ".join(study))
    python("-m", "research.report", "runs/study", "--format=csv", output="study.csv")
    python("-m", "research.export", "--workdir=runs/vit", "vit.safetensors")
    exported = "--pretrained=vit.safetensors"
    python("-m", "research.predict", exported, "table", output="vit.safetensors.csv")

    # These are drawn again by any release, and would be most of the archive.
    for path in [*Path().rglob("report.html"), *Path().rglob("figures/*")]:
        path.unlink()
    for path in Path().rglob("*tfevents*"):  # Their names have the machine's.
        path.unlink()
    for path in [*Path().rglob("config.json"), *Path().rglob("commit_success.txt")]:
        path.write_text(path.read_text().replace(f"{folder}/", ""))
    with tarfile.open(archive, "w:xz") as tar:
        tar.add(".", "released")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))
