"""k-NN on one GPU, beside torch: python -m benchmarks.knn_gpu"""

import re

import numpy as np
from absl import app, flags

from benchmarks.harness import in_fresh_process, median_seconds, print_header, print_row, verdict

ONLY = flags.DEFINE_string("only", "", "Run the cases whose names match this pattern.")
DEVICE = flags.DEFINE_string("device", "cuda", "torch's device. `cpu` tries the benchmark out.")
SHARE = flags.DEFINE_float("share", 1, "Of each size, to try the benchmark out.")

# The rows' shape and type, the metric and the target.
SEARCHES = [
    ((50_000, 3072), "uint8", "l2", 2),
    ((50_000, 3072), "uint8", "l1", 10),
    ((1_000_000, 384), "float32", "l2", 2),
]
_QUERIES, _K = 10_000, 5


def _rows(shape: tuple[int, int], dtype: str, share: float) -> list[np.ndarray]:
    count, queries, random = int(shape[0] * share), int(_QUERIES * share), np.random.default_rng(0)
    shape = count + queries, shape[1]
    rows = (
        random.integers(0, 256, shape, dtype) if dtype == "uint8" else random.random(shape, dtype)
    )
    return np.split(rows, [count])


def our_search(metric: str, device: str, *rows: object) -> float:
    """From arrays on the host to answers on the host, after compiling."""
    from research.base.devices import local_mesh, on_cpu
    from research.knn.index import Index

    assert on_cpu() == (device == "cpu"), "JAX and torch are not on the same kind of device."
    train, queries = _rows(*rows)
    return median_seconds(
        lambda: Index(train, metric, reuse=False, mesh=local_mesh()).search(queries, _K), budget=3
    )


def torch_search(metric: str, device: str, *rows: object) -> float:
    """Likewise, in float32 and at its best batch size."""
    import torch

    train, queries = map(torch.from_numpy, _rows(*rows))

    def search(batch: int) -> object:
        own, found = train.to(device).float(), []
        squares = own.square().sum(dim=1)
        for block in queries.to(device).float().split(batch):
            if metric == "l1":
                scores = torch.cdist(block, own, p=1)
            else:
                scores = torch.addmm(squares, block, own.T, alpha=-2)
            found.append(scores.topk(_K, largest=False).indices)
        return torch.cat(found).cpu()

    return min(median_seconds(lambda b=batch: search(b), budget=3) for batch in (256, 2048))


def main(_: list[str]) -> None:
    device, share = DEVICE.value, SHARE.value
    print_header(["jax", "torch"], ["Case", "Ours", "Peer", "Speed-up", "Target"])
    for shape, dtype, metric, target in SEARCHES:
        if re.search(ONLY.value, name := f"k-NN, {shape} {dtype}, {metric}, seconds"):
            given = metric, device, shape, dtype, share
            ours, theirs = (in_fresh_process(work, *given) for work in (our_search, torch_search))
            print_row(name, ours, theirs, *verdict(theirs / ours, target))


if __name__ == "__main__":
    app.run(main)
