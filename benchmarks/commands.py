"""Every command and public function, on small and large data: python -m benchmarks.commands"""

import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from absl import app, flags
from PIL import Image

from benchmarks.harness import in_fresh_process, print_header, print_row, run_module, timed

# A title, the examples, the classes and an image's shape.
DATA = [
    ("600 JPEGs of 96 x 72", 600, 3, (72, 96, 3)),
    ("30,000 of 40 x 40, 1,000 classes", 30_000, 1000, (40, 40, 3)),
    ("600,000 of 12 x 12", 600_000, 10, (12, 12, 1)),
]
ONLY = flags.DEFINE_list("only", "0,1,2", "The numbers of the data sets to run.")
_VIT = "main --config=vit --config.steps=20 --config.batch_size=64 {data}"
COMMANDS = {
    "`audit`": "audit {source} --workdir=audit",
    "k-NN, k=5": "main --config=knn --config.k=5 --config.metric=l2 --config.vote=majority {data}",
    "k-NN, 5 folds, 3 values of k": "main --config=knn --config.k=1,5,9 --config.metric=l2 {data}",
    "`logistic`, two fits of 10 iterations": "main --config=logistic --config.steps=10 {data}",
    "`vit`, 20 steps": f"{_VIT} --workdir=vit",
    "The same with `--fresh`": f"{_VIT} --workdir=vit --fresh",
    "The same, with a checkpoint every 2 steps": f"{_VIT} --config.checkpoint_every=2",
    "The same, already finished": f"{_VIT} --workdir=vit",
    "A sweep of 4 MLPs": "main --config=mlp --config.steps=50 --sweep=seed=0,1,2,3 {data}",
    "`report`": "report vit",
    "`evaluate`": "evaluate --workdir=vit {source}",
    "`export`": "export --workdir=vit vit.safetensors",
    "`predict`, 500 files": "predict --workdir=vit new",
    "`predict`, one file": "predict --workdir=vit new/0.jpg",
}
HELP = {
    f"`{name} --help`": f"{name} --help"
    for name in ("main", "main --config=vit", "audit", "predict", "evaluate", "export", "report")
}
MISTAKES = {
    "A mistyped key": "main --config=vit --config.model.widht=8",
    "Keys that conflict": "main --config=vit --config.model.heads=5",
}
_TARGETS = {"`predict`, one file": 4, **dict.fromkeys(HELP | MISTAKES, 2)}


def write_data(folder: Path, count: int, classes: int, shape: tuple[int, ...]) -> str:
    """A few smooth patterns, mixed by class and by chance, under some grain."""
    rng, labels = np.random.default_rng(0), np.arange(count) % classes
    coarse = rng.normal(size=(24, shape[0] // 4, shape[1] // 4, shape[2]))
    patterns = np.float32(coarse.repeat(4, 1).repeat(4, 2).reshape(24, -1))
    mixes = np.float32(rng.normal(size=(classes, 24))[labels] + rng.normal(size=(count, 24)))
    grain = rng.integers(120, 136, (count, patterns.shape[1]), np.uint8)
    images = (6 * mixes @ patterns + grain).clip(0, 255).astype(np.uint8).reshape(count, *shape)
    files = {f"new/{n}.jpg": images[n] for n in range(500)}
    if count < 1000:
        files |= {f"photos/{label}/{n}.jpg": images[n] for n, label in enumerate(labels)}
    else:
        test = np.arange(count) >= count * 5 // 6
        arrays = {"x_train": images[~test], "y_train": labels[~test]}
        np.savez(folder / "data.npz", **arrays, x_test=images[test], y_test=labels[test])
    for name, pixels in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.squeeze()).save(folder / name)
    return "photos" if count < 1000 else "data.npz"


def seconds_of(command: str, folder: str) -> float:
    status = int(command in MISTAKES.values())
    return run_module(folder, *command.split(), cwd=folder, status=status).seconds


def functions(folder: str, source: str) -> dict[str, float]:
    """First calls, with their compilation, on all of the data or on 1,000 of its images."""
    os.environ["RESEARCH_CACHE"] = folder
    import jax

    import research
    from research import knn, models, pretrained
    from research.data.config import DataConfig
    from research.data.dataset import load_dataset

    train = load_dataset(DataConfig(source=f"{folder}/{source}")).train
    images, labels = train.load(), train.labels
    few, model = images[:1000], models.create("vit_micro", int(labels.max()) + 1)

    def calls() -> Iterator[tuple[str, Callable[[], object]]]:
        yield "`knn.pairwise_distances`, L1", lambda: knn.pairwise_distances(few, few, "l1")
        yield "`knn.search`, L1", lambda: knn.search(images, few, 5, "l1")
        yield (
            "`KNNClassifier`, cosine",
            lambda: knn.KNNClassifier(5, "cosine").fit(images, labels).predict(few),
        )
        yield (
            "`models.create`, and `init`",
            lambda: jax.jit(model.init)(jax.random.key(0), np.float32(few[:1])),
        )
        yield "`research.load`, and `predict`", lambda: research.load(f"{folder}/vit").predict(few)
        yield (
            "`pretrained.load`, and `preprocess`",
            lambda: pretrained.load(f"{folder}/vit.safetensors").preprocess(few),
        )

    return {title: timed(lambda c=call: jax.block_until_ready(c()))[0] for title, call in calls()}


def main(_: list[str]) -> None:
    chosen, columns = [DATA[int(number)] for number in ONLY.value], []
    for _, *sizes in chosen:
        with tempfile.TemporaryDirectory() as folder:
            source = write_data(Path(folder), *sizes)
            names = {"source": source, "data": f"--config.data.source={source}"}
            commands = (COMMANDS | HELP | MISTAKES).items()
            found = {title: seconds_of(own.format(**names), folder) for title, own in commands}
            columns.append(found | in_fresh_process(functions, folder, source))
    print_header(["jax"], ["Seconds", *(title for title, *_ in chosen), "Target"])
    for title in columns[0]:
        times, most = [column[title] for column in columns], _TARGETS.get(title)
        print_row(title, *times, f"{most} s" + ", missed" * (max(times) > most) if most else "")


if __name__ == "__main__":
    app.run(main)
