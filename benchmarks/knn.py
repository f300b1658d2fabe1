"""Times exact k-NN beside its peers: python -m benchmarks.knn --cifar=SOURCE --fashion=SOURCE"""

import dataclasses
import importlib
import itertools
import math
import re
import statistics
import tempfile
from pathlib import Path

import numpy as np
from absl import app, flags
from scipy.spatial.distance import cdist

from benchmarks.harness import in_fresh_process, print_header, print_row, timed, verdict
from benchmarks.knn_peers import PEERS
from research.data.config import DataConfig
from research.data.dataset import load_dataset

CIFAR = flags.DEFINE_string("cifar", None, "CIFAR-10, as any source.", required=True)
FASHION = flags.DEFINE_string("fashion", None, "Fashion-MNIST, as any source.", required=True)
ONLY = flags.DEFINE_string("only", "", "Run the cases whose names match this pattern.")


@dataclasses.dataclass(frozen=True)
class Case:
    data: str
    metric: str
    target: float | None = None
    k: int = 5
    single: bool = False  # Time one query to a fitted classifier.

    @property
    def name(self) -> str:
        extras = [f"k={self.k}"] * (self.k != 5) + ["one query"] * self.single
        return ", ".join([self.data, self.metric, *extras])


CASES = [
    Case("CIFAR-10", "l1", 20),
    Case("CIFAR-10", "l2", 3),
    Case("CIFAR-10", "cosine"),
    Case("Fashion-MNIST", "l1", 10),
    Case("Fashion-MNIST", "l2", 3),
    *(Case(f"random {n}", m, t) for n in (3072, 784) for m, t in (("l1", 4), ("l2", 3))),
    *(Case(d, m, 1.3) for d in ("Gaussian", "clustered") for m in ("l2", "cosine")),
    *(Case("CIFAR-10", m, k=100) for m in ("l1", "l2")),
    *(Case("CIFAR-10", m, single=True) for m in ("l1", "l2")),
    *(Case(d, m) for d in ("1,000 rows", "500,000 rows") for m in ("l1", "l2")),
]


def make_data(name: str) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    if name.startswith("random"):
        count, width = (50_000, 3072) if name.endswith("3072") else (60_000, 784)
        rows = random.integers(0, 256, (count + 10_000, width), np.uint8)
        return rows[:count], rows[count:]
    if name in ("Gaussian", "clustered"):
        rows = random.standard_normal((110_000, 384), np.float32)
        if name == "clustered":
            centres = random.standard_normal((100, 384), np.float32)
            rows = 0.3 * rows + centres[random.integers(0, 100, len(rows))]
        return rows[:100_000], rows[100_000:]
    data = load_dataset(DataConfig(source=CIFAR.value if name == "CIFAR-10" else FASHION.value))
    train, test = data.train.load(), data.test.load()
    if name == "500,000 rows":  # Fashion-MNIST, shifted by up to a pixel each way.
        shifts = itertools.product((0, -1, 1), repeat=2)
        train = np.concatenate([np.roll(train, shift, (1, 2)) for shift in shifts])[:500_000]
    return train[:1000] if name == "1,000 rows" else train, test


def time_ours(case: Case, path: Path) -> float:
    from research import knn

    train, queries = np.load(path).values()
    if case.single:
        fitted = knn.KNNClassifier(case.k, case.metric).fit(train, np.arange(len(train)) % 10)
        return statistics.median(timed(fitted.predict, query[None])[0] for query in queries[:51])
    seconds, found = timed(knn.search, train, queries, case.k, case.metric)
    name = {"l1": "cityblock", "l2": "euclidean", "cosine": "cosine"}[case.metric]
    parts = np.array_split(train.reshape(len(train), -1), 20)
    truth = np.hstack([cdist(queries[:4].reshape(4, -1), part, name) for part in parts])
    np.testing.assert_array_equal(found.indices[:4], truth.argsort(kind="stable")[:, : case.k])
    return seconds


def time_peer(case: Case, path: Path, peer: str) -> float:
    """Set-up, plus all the queries at the pace of the best batch size."""
    importlib.import_module(peer)
    train, queries = np.load(path).values()
    setup, search = timed(PEERS[peer], train, case.k, case.metric)
    if case.single:
        return statistics.median(timed(search, query[None])[0] for query in queries[:11])
    best = math.inf
    for size in (16, 64, 256, 512, 1024, 2048, 10_000):
        if size > 64 and (best * size > 4 or size * len(train) > 2**28):
            break
        seconds, done = 0.0, 0
        while seconds < 0.5 and done + size <= len(queries):
            seconds += timed(search, queries[done : done + size])[0]
            done += size
        best = min(best, seconds / done)
    return setup + best * len(queries)


def main(_: list[str]) -> None:
    columns = ["Case", "Ours", "faiss", "scikit-learn", "torch", "Speed-up", "Target"]
    print_header(["jax", "faiss-cpu", "scikit-learn", "torch"], columns)
    cases = [case for case in CASES if re.search(ONLY.value, case.name)]
    with tempfile.TemporaryDirectory() as folder:
        for case in cases:
            path = Path(folder, f"{case.data}.npz")
            if not path.exists():
                np.savez(path, *make_data(case.data))
            ours, peers = [], []
            for peer in PEERS:  # In turns, so that a drifting machine favours nobody.
                ours.append(in_fresh_process(time_ours, case, path))
                peers.append(in_fresh_process(time_peer, case, path, peer))
            median = statistics.median(ours)
            print_row(case.name, median, *peers, *verdict(min(peers) / median, case.target))


if __name__ == "__main__":
    app.run(main)
