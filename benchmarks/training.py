"""Training beside scikit-learn, torch and timm: python -m benchmarks.training --fashion=DIR"""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

from benchmarks import training_peers as peers
from benchmarks.harness import (
    in_fresh_process,
    print_header,
    print_row,
    run_main,
    run_parts,
    verdict,
)
from benchmarks.training_ours import our_seconds
from research.base.config import as_dict
from research.base.devices import has_fast_bfloat16
from research.models.config import ModelConfig

FASHION = flags.DEFINE_string("fashion", None, "Fashion-MNIST's IDX files.", required=True)
PARTS = flags.DEFINE_list("parts", "logistic,mlp,steps,recipes", "What to run.")

# A title, the model, the image's shape and the batch size.
STEPS = [
    (
        "ViT, 32 px, patch 4, width 192, 6 blocks",
        ModelConfig("vit_tiny", patch_size=4, depth=6),
        (32, 32, 3),
        128,
    ),
    ("`vit_micro`, 28 px", ModelConfig("vit_micro"), (28, 28, 1), 128),
    (
        "`tnt_micro` with `mlp_ratio=4`, 32 px",
        ModelConfig("tnt_micro", mlp_ratio=4),
        (32, 32, 3),
        128,
    ),
    ("`swin_micro`, 32 px", ModelConfig("swin_micro"), (32, 32, 3), 128),
    ("`vit_tiny`, 224 px", ModelConfig("vit_tiny"), (224, 224, 3), 16),
    ("`tnt_small`, 224 px", ModelConfig("tnt_small"), (224, 224, 3), 16),
    ("`swin_tiny`, 224 px", ModelConfig("swin_tiny"), (224, 224, 3), 16),
]
# A shipped config, and the test accuracy that it should reach within so many seconds.
RECIPES = [("mlp", 0.89, 60), ("vit", 0.89, 600), ("tnt", 0.89, 600), ("swin", 0.89, 600)]


def whole_command(config: str, source: str) -> tuple[float, dict[str, Any]]:
    """Seconds and result.json, with an empty cache."""
    with tempfile.TemporaryDirectory() as folder:
        seconds, _ = run_main(folder, f"--config={config}", f"--config.data.source={source}")
        return seconds, json.loads(Path(folder, "run/result.json").read_text())


def logistic(source: str) -> None:
    print_header(
        ["jax", "scikit-learn"], ["", "Seconds", "Objective", "Test accuracy", "Speed-up", "Target"]
    )
    theirs, objective, accuracy = in_fresh_process(peers.scikit_learn_logistic, source)
    print_row("scikit-learn, `fit` alone", theirs, f"{objective:.6f}", f"{accuracy:.2%}", "", "")
    ours, result = whole_command("logistic", source)
    scores = f"{result['chosen']['objective']:.6f}", f"{result['test']['accuracy']:.2%}"
    print_row("`--config=logistic`, whole command", ours, *scores, *verdict(theirs / ours, 3))


def mlp(source: str) -> None:
    print_header(["jax", "torch"], ["Seconds an epoch", "Ours", "torch", "Speed-up", "Target"])
    for hidden, batch, target in (((100,), 128, 2), ((100,), 32, None), ((512, 256), 128, None)):
        ours = in_fresh_process(our_seconds, source, ModelConfig("mlp", hidden=hidden), batch, None)
        theirs = in_fresh_process(peers.torch_mlp_epoch, source, hidden, batch)
        title = f"784-{'-'.join(map(str, hidden))}-10, batch {batch}"
        print_row(title, ours, theirs, *verdict(theirs / ours, target))


def steps(_: str) -> None:
    print_header(
        ["jax", "torch", "timm"], ["Images a second", "Ours", "timm", "Speed-up", "Target"]
    )
    # Without hardware for it, torch's bfloat16 is many times slower than its float32.
    modes = (False, True) if in_fresh_process(has_fast_bfloat16) else (False,)
    for title, model, shape, batch in STEPS:
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            images = np.random.default_rng(0).integers(0, 256, (650, *shape), np.uint8)
            np.savez(file.name, x=images, y=np.arange(650) % 10)
            ours = in_fresh_process(our_seconds, file.name, model, batch, 1 if batch < 128 else 2)
        theirs = min(
            in_fresh_process(peers.timm_step, as_dict(model), shape, batch, low) for low in modes
        )
        print_row(
            f"{title}, batch {batch}", batch / ours, batch / theirs, *verdict(theirs / ours, 1)
        )


def recipes(source: str) -> None:
    print_header(
        ["jax"], ["Config", "Seconds", "Validation", "Test", "Target", "Seconds on `sample`"]
    )
    for name, accuracy, most in RECIPES:
        seconds, result = whole_command(name, source)
        validated, tested = (result[split]["accuracy"] for split in ("validation", "test"))
        target = f"{accuracy:.0%} in {most} s" + ", missed" * (tested < accuracy or seconds > most)
        print_row(
            f"`{name}`",
            seconds,
            f"{validated:.2%}",
            f"{tested:.2%}",
            target,
            whole_command(name, "sample")[0],
        )


def main(_: list[str]) -> None:
    run_parts((logistic, mlp, steps, recipes), PARTS.value, FASHION.value)


if __name__ == "__main__":
    app.run(main)
