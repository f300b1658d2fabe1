"""Oracles and file writers that share no code with the product, and short ways to call it."""

import collections
import csv
import gzip
import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import research
from research.base.config import override
from research.data.config import DataConfig
from research.data.dataset import load_dataset
from research.experiments import jobs
from research.experiments.configs import TrainExperiment
from research.runs.workdir import Workdir

ROOT = Path(__file__).parent.parent
HOSTILE = (
    "<script>window.ran=1</script>",
    '"><img src=x onerror="window.ran=1">',
    "100% & $x^_{ #~ \\input{secret}",
    "=1+1",
    "a|b **c** \\",
    "[1] caf\u00e9 \u732b \u0105",
)


_VIT = {"width": 12, "depth": 2, "patch_size": 4}
_PYRAMID = {"width": 8, "depths": (2, 1)}
SMALL_MODELS = {
    **dict.fromkeys(("vit_micro", "deepvit_micro", "kvt_micro", "refiner_micro"), _VIT),
    **dict.fromkeys(("mixer_micro", "resmlp_micro", "igpt_micro"), _VIT),
    **dict.fromkeys(("swin_micro", "shuffle_micro", "regionvit_micro"), _PYRAMID),
    "tnt_micro": {"width": 12, "inner_width": 4, "depth": 2},
    "resnet_micro": {"depths": (1, 1)},
    "vt_resnet_micro": {"depths": 1, "width": 16},
    "hybrid_vit_micro": {"width": 12, "depth": 1, "trunk_depths": 1},
    "crossvit_micro": {"widths": (6, 12), "rounds": 1},
    "poolformer_micro": {"widths": (8, 8), "depths": (1, 1)},
}


def needs(program, found):
    """Skips a test whose program is missing, unless $REQUIRED_PROGRAMS names it, as in CI."""
    required = program in os.environ.get("REQUIRED_PROGRAMS", "").split()
    return pytest.mark.skipif(not (found or required), reason=f"needs {program}")


def slow_but(names, *quick, without="none"):
    """As parameters of a test."""
    kept = (name for name in names if without not in name)
    return [pytest.param(name, marks=[pytest.mark.slow] * (name not in quick)) for name in kept]


def true_distances(train, queries, metric):
    """Integer arithmetic for integers under L1 and L2, and the widest float for all else."""
    train, queries = (np.asarray(x).reshape(len(x), -1) for x in (train, queries))
    integer = train.dtype.kind in "iub" and queries.dtype.kind in "iub" and metric != "cosine"
    train, queries = (x.astype(np.int64 if integer else np.longdouble) for x in (train, queries))
    if metric == "l1":
        return np.array([np.abs(train - query).sum(axis=1) for query in queries])
    if metric == "l2":
        return np.sqrt(np.array([((train - query) ** 2).sum(axis=1) for query in queries]))
    lengths = np.sqrt((queries**2).sum(axis=1))[:, None] * np.sqrt((train**2).sum(axis=1))
    return 1 - (queries @ train.T) / np.where(lengths == 0, 1, lengths)


def true_neighbors(train, queries, k, metric):
    distances = true_distances(train, queries, metric)
    indices = distances.argsort(axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, indices, axis=1).astype(float), indices


def true_predictions(train, labels, queries, k, metric, vote="majority"):
    predictions = []
    for distances, rows in zip(*true_neighbors(train, queries, k, metric), strict=True):
        totals = collections.Counter()
        for distance, row in zip(distances, rows, strict=True):
            totals[labels[row]] += 1 / distance if vote == "weighted" else 1
        predictions.append(max(totals, key=totals.get))  # Of equals, the first met: the nearest.
    return np.array(predictions)


def load(source, **keys):
    return load_dataset(DataConfig(source=str(source), **keys))


def label_names(data, split):
    return [data.class_names[label] for label in getattr(data, split).labels]


def write_image(path, pixels=None, **options):
    """Without pixels, noise that depends on the path."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if pixels is None:
        pixels = np.random.default_rng(list(os.fsencode(path))).integers(
            0, 256, (6, 6, 3), np.uint8
        )
    Image.fromarray(np.squeeze(pixels)).save(path, **options)
    return path


def scene(seed, side=32):
    """A smooth random picture, unlike that of any other seed."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC))


def write_tree(root, folders, count=5):
    for folder in folders:
        for number in range(count):
            write_image(Path(root, folder, f"{number}.png"))
    return Path(root)


def write_idx(path, array):
    content = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()
    Path(path).write_bytes(gzip.compress(content) if str(path).endswith(".gz") else content)


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_blobs(path="blobs.npz", count=200, classes=3, shape=(6,), seed=0):
    """Overlapping classes, with a test split of 40. Shapes of three axes are 8-bit images."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count + 40) % classes
    inputs = rng.normal(size=(classes, *shape))[labels] + 1.5 * rng.normal(
        size=(len(labels), *shape)
    )
    if len(shape) == 3:
        inputs = np.clip(128 + 30 * inputs, 0, 255).astype(np.uint8)
    arrays = {
        "x_train": inputs[:count],
        "y_train": labels[:count],
        "x_test": inputs[count:],
        "y_test": labels[count:],
    }
    np.savez(path, **arrays)
    return arrays


def training_config(source="blobs.npz", **keys):
    """A key's dots are written as two underscores."""
    config = TrainExperiment(steps=20, batch_size=16)
    config.data.source = str(source)
    for key, value in keys.items():
        override(config, key.replace("__", "."), value)
    config.check()
    return config


def trained(source="blobs.npz", workdir="run", **keys):
    jobs.run(training_config(source, **keys), Workdir("test", str(workdir)))
    return research.load(workdir)


def write_scored_run(path, score, seed=0, **keys):
    """The least that a comparison reads. Without a score, the run diverged."""
    config = {
        "seed": seed,
        "data": {"source": "d", "seed": 0},
        "optimizer": {"name": "sgd"},
        **keys,
    }
    record = {
        "format_version": 1,
        "experiment": "train",
        "config": config,
        "class_names": ["a", "b"],
    }
    record |= {
        "fingerprint": {},
        "content": "all",
        "scored_on": {"validation": "these"},
        "code": {"models/mlp.py": "1"},
    }
    ending = (
        {"result": {"validation": {"accuracy": score, "loss": score, "count": 40}}}
        if score
        else {"diverged": {"step": 3}}
    )
    Path(path).mkdir()
    Path(path, "metrics.jsonl").touch()
    for name, content in {"config": record, **ending}.items():
        Path(path, f"{name}.json").write_text(json.dumps(content))
    return Path(path)


def run_module(module, *arguments, **environment):
    return run_python("-m", module, *arguments, **environment)


def run_python(*arguments, **environment):
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
