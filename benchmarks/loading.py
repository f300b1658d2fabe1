"""Times loading beside a plain Pillow loop: python -m benchmarks.loading --cifar=JPEG_FOLDER"""

import os
import statistics
import tempfile
from pathlib import Path

import numpy as np
from absl import app, flags
from PIL import Image, ImageOps

from benchmarks.harness import in_fresh_process, print_header, print_row, run_main, timed, verdict
from research.data.config import DataConfig
from research.data.dataset import load_dataset

CIFAR = flags.DEFINE_string("cifar", None, "CIFAR-10 as class folders of JPEGs.", required=True)


def time_pillow(folder: Path, size: int | None) -> float:
    def read(path: Path) -> np.ndarray:
        image = Image.open(path).convert("RGB")
        return np.asarray(ImageOps.fit(image, (size, size)) if size else image)

    return timed(lambda: np.stack([read(path) for path in sorted(folder.rglob("*.jpg"))]))[0]


def time_ours(folder: Path, size: int | None, cache: str) -> float:
    os.environ["RESEARCH_CACHE"] = cache
    return timed(load_dataset, DataConfig(source=str(folder), image_size=size))[0]


def compare(name: str, folder: Path, size: int | None, target: float) -> None:
    time_pillow(folder, size)  # Both sides then find the files in the system's cache.
    rounds = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            plain = in_fresh_process(time_pillow, folder, size)
            first, again = (in_fresh_process(time_ours, folder, size, cache) for _ in range(2))
        rounds.append((plain, first, again))
    plain, first, again = map(statistics.median, zip(*rounds, strict=True))
    print_row(name, plain, first, again, *verdict(plain / first, target))


def write_photos(folder: Path, count: int) -> None:
    """12-megapixel JPEGs of some 3 MB: smooth colour with grain, as a phone's are."""
    random = np.random.default_rng(0)
    grain = random.integers(-6, 7, (3000, 4000, 1), np.int16)
    for number in range(count):
        smooth = Image.fromarray(random.integers(10, 245, (60, 80, 3), np.uint8)).resize(
            (4000, 3000)
        )
        path = folder / str(number % 2) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((smooth + grain).clip(0, 255).astype(np.uint8)).save(path, quality=90)


def streamed_peak(folder: Path, count: int) -> float:
    """The peak megabytes of a whole k-NN command that streams `count` training images."""
    keys = ["k=5", "metric=l2", f"data.source={folder}", f"data.train_limit={count}"]
    keys += ["data.test_limit=200", "data.image_size=64", "data.memory_gb=0.05"]
    with tempfile.TemporaryDirectory() as scratch:
        return run_main(scratch, "--config=knn", *(f"--config.{key}" for key in keys)).megabytes


def main(_: list[str]) -> None:
    cifar = Path(CIFAR.value)
    # First, while this process is small: a child's peak starts from its parent's.
    small, large = (streamed_peak(cifar, count) for count in (5_000, 50_000))
    print_header(["pillow"], ["Case", "Pillow loop", "Ours", "Ours, cached", "Speed-up", "Target"])
    compare("60,000 CIFAR-10 JPEGs", cifar, None, 1.5)
    with tempfile.TemporaryDirectory() as folder:
        write_photos(Path(folder), 40)
        compare("40 photos of 12 megapixels, to 224", Path(folder), 224, 3)
    print(
        f"\nStreaming 5,000 images peaks at {small:.0f} MB, and 50,000 at {large:.0f} MB: "
        f"{large / small - 1:+.0%}, against a target of under +20%."
    )


if __name__ == "__main__":
    app.run(main)
