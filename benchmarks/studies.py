"""A sweep beside a PyTorch loop, and memory: python -m benchmarks.studies --fashion=DIR"""

import csv
import gzip
import itertools
import statistics
import tempfile
from pathlib import Path

import numpy as np
from absl import app, flags

from benchmarks.harness import (
    in_fresh_process,
    print_header,
    print_row,
    run_main,
    run_parts,
    timed,
    verdict,
)
from research.experiments.catalog import shipped_configs

FASHION = flags.DEFINE_string("fashion", None, "Fashion-MNIST's IDX files.", required=True)
PARTS = flags.DEFINE_list("parts", "sweep,memory,shipped", "What to run.")

INITIALIZERS = ("small_normal", "xavier", "he", "lecun")
RATES = (3e-4, 1e-3, 3e-3, 1e-2)
SEEDS = (0, 1, 2)
HIDDEN, EPOCHS, BATCH = 100, 3, 128


def torch_sweep(source: str) -> float:
    """The same runs, validated every epoch, with nothing saved. Gives the best mean accuracy."""
    import torch
    from torch.nn.functional import cross_entropy

    def read(name: str, header: int) -> torch.Tensor:
        content = gzip.decompress(next(Path(source).glob(f"train-{name}*.gz")).read_bytes())
        return torch.tensor(np.frombuffer(content, np.uint8, offset=header))

    torch.set_flush_denormal(True)
    x, y = read("images", 16).reshape(-1, 784).float(), read("labels", 8).long()
    x, count = (x - x.mean()) / x.std(), len(x) * 9 // 10
    steps = EPOCHS * -(-count // BATCH)

    def one_run(initializer: str, rate: float, seed: int) -> float:
        torch.manual_seed(seed)
        layers = torch.nn.Linear(784, HIDDEN), torch.nn.Linear(HIDDEN, 10)
        for layer in layers:
            fan_out, fan_in = layer.weight.shape
            variances = {"xavier": 2 / (fan_in + fan_out), "he": 2 / fan_in, "lecun": 1 / fan_in}
            torch.nn.init.normal_(layer.weight, std=variances.get(initializer, 1e-4) ** 0.5)
            torch.nn.init.zeros_(layer.bias)
        model = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1])
        optimizer, best = torch.optim.AdamW(model.parameters(), weight_decay=0, fused=True), 0.0
        shares = np.r_[
            np.linspace(0, 1, steps // 20 + 1)[1:],
            (1 + np.cos(np.linspace(0, np.pi, steps - steps // 20))) / 2,
        ]
        rates = iter((rate * shares).tolist())
        for _ in range(EPOCHS):
            for rows in torch.randperm(count).split(BATCH):
                optimizer.param_groups[0]["lr"] = next(rates)
                cross_entropy(model(x.index_select(0, rows)), y[rows]).backward()
                optimizer.step()
                optimizer.zero_grad()
            with torch.no_grad():
                best = max(best, (model(x[count:]).argmax(1) == y[count:]).float().mean().item())
        return best

    variants = itertools.product(INITIALIZERS, RATES)
    return max(statistics.mean(one_run(*variant, seed) for seed in SEEDS) for variant in variants)


def _axis(key: str, values: object) -> str:
    return f"--sweep={key}={','.join(map(str, values))}"


def sweep(source: str) -> None:
    print_header(
        ["jax", "torch"],
        ["48 runs, whole command", "Seconds", "Best validation", "Speed-up", "Target"],
    )
    theirs, accuracy = timed(in_fresh_process, torch_sweep, source)
    print_row("A PyTorch loop", theirs, f"{accuracy:.2%}", "", "")
    keys = (
        f"data.source={source}",
        f"model.hidden={HIDDEN}",
        f"epochs={EPOCHS}",
        "label_smoothing=0",
        "optimizer.weight_decay=0",
    )
    axes = (
        _axis("model.initializer", INITIALIZERS),
        _axis("optimizer.learning_rate", RATES),
        _axis("seed", SEEDS),
    )
    with tempfile.TemporaryDirectory() as folder:
        ours, _ = run_main(folder, "--config=mlp", *(f"--config.{key}" for key in keys), *axes)
        with open(f"{folder}/run/table.csv") as file:
            accuracy = float(next(csv.DictReader(file))["validation_mean"])
    print_row("`research.main --sweep`", ours, f"{accuracy:.2%}", *verdict(theirs / ours, 1.5))


def memory(_: str) -> None:
    print_header(["jax"], ["Tiny runs", "Seconds", "Peak MB"])
    keys = "--config=mlp", "--config.model.hidden=16", "--config.steps=50", "--config.batch_size=32"
    for count in (100, 500):
        axes = (
            _axis("optimizer.learning_rate", (1e-4, 3e-4, 1e-3, 3e-3, 1e-2)),
            _axis("seed", range(count // 5)),
        )
        with tempfile.TemporaryDirectory() as folder:
            print_row(str(count), *run_main(folder, *keys, *axes))


def shipped(_: str) -> None:
    print_header(["jax"], ["Study, on `sample`", "Seconds"])
    studies = (path.stem for name, path in shipped_configs().items() if name.startswith("studies/"))
    for name in (name for name in studies if name != "few_shot"):  # That one times a hub model.
        with tempfile.TemporaryDirectory() as folder:
            seconds, _ = run_main(folder, f"--config=studies/{name}")
        print_row(f"`{name}`", seconds)


def search(source: str) -> None:
    _outcome(["--config=search", f"--config.data.source={source}"], "retrained", "fidelity")


def scaling(source: str) -> None:
    sizes = _axis("data.train_limit", (1000, 3000, 9000, 27000))
    _outcome(
        ["--config=studies/scaling", f"--config.data.source={source}", sizes], "law", "frontier"
    )


def _outcome(arguments: list[str], *tables: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        seconds, _ = run_main(folder, *arguments)
        print_outcome(seconds, [f"{folder}/run/figures/{name}.csv" for name in tables])


def print_outcome(seconds: float, files: list[str]) -> None:
    print_header(["jax"], ["Seconds for the whole command"])
    print_row(seconds)
    for name in files:
        with open(name, encoding="utf-8") as file:
            header, *rows = csv.reader(file)
        print()
        for row in (header, ["---"] * len(header), *rows):
            print_row(*(cell.removeprefix("'") for cell in row))


def main(_: list[str]) -> None:
    run_parts((sweep, memory, shipped, search, scaling), PARTS.value, FASHION.value)


if __name__ == "__main__":
    app.run(main)
