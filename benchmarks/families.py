"""Every `_micro` model by one recipe: python -m benchmarks.families --fashion=DIR"""

import re
import tempfile

from absl import app, flags

from benchmarks.harness import print_header, print_row, run_main, saved
from research.models import MODELS

FASHION = flags.DEFINE_string("fashion", None, "Fashion-MNIST's IDX files.", required=True)
ONLY = flags.DEFINE_string("only", "", "Run the models whose names match this pattern.")
_ACCURACY, _SECONDS = 0.85, 240


def main(_: list[str]) -> None:
    columns = ["Model", "Parameters", "FLOPs", "Seconds", "Validation", "Test", "Target"]
    print_header(["jax"], columns)
    for name in (
        name for name in MODELS if name.endswith("_micro") and re.search(ONLY.value, name)
    ):
        with tempfile.TemporaryDirectory() as folder:
            given = f"--config.model.name={name}", f"--config.data.source={FASHION.value}"
            length = (
                f"--config.epochs={4 if name == 'igpt_micro' else 2}",
                "--config.batch_size=128",
            )
            seconds, _ = run_main(folder, "--config=vit", *given, *length)
            record, result = saved(folder, "config"), saved(folder)
        scores = [result[split]["accuracy"] for split in ("validation", "test")]
        missed = scores[1] < _ACCURACY or seconds > _SECONDS
        sizes = f"{record['model']['parameters']:,}", f"{record['model']['flops'] / 1e6:.1f} M"
        target = f"{_ACCURACY:.0%} in {_SECONDS} s" + ", missed" * missed
        print_row(f"`{name}`", *sizes, seconds, *(f"{score:.2%}" for score in scores), target)


if __name__ == "__main__":
    app.run(main)
