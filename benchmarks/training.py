"""Small models beside scikit-learn and torch: python -m benchmarks.training --fashion=DIR"""

import tempfile
from typing import Any

from absl import app, flags

from benchmarks import training_peers as peers
from benchmarks.harness import (
    in_fresh_process,
    median_seconds,
    print_header,
    print_row,
    run_main,
    run_parts,
    saved,
    verdict,
)
from benchmarks.steps_ours import set_up, steps_of
from research.models.config import ModelConfig

FASHION = flags.DEFINE_string("fashion", None, "Fashion-MNIST's IDX files.", required=True)
PARTS = flags.DEFINE_list("parts", "logistic,mlp,recipes", "What to run.")

# A shipped config, and the test accuracy that it should reach within so many seconds.
RECIPES = [("mlp", 0.89, 60), ("tnt", 0.89, 600), ("swin", 0.89, 600)]


def whole_command(config: str, source: str) -> tuple[float, dict[str, Any]]:
    """Seconds and result.json, with an empty cache."""
    with tempfile.TemporaryDirectory() as folder:
        seconds, _ = run_main(folder, f"--config={config}", f"--config.data.source={source}")
        return seconds, saved(folder)


def logistic(source: str) -> None:
    print_header(
        ["jax", "scikit-learn"], ["", "Seconds", "Objective", "Test accuracy", "Speed-up", "Target"]
    )
    theirs, objective, accuracy = in_fresh_process(peers.scikit_learn_logistic, source)
    print_row("scikit-learn, `fit` alone", theirs, f"{objective:.6f}", f"{accuracy:.2%}", "", "")
    ours, result = whole_command("logistic", source)
    scores = f"{result['chosen']['objective']:.6f}", f"{result['test']['accuracy']:.2%}"
    print_row("`--config=logistic`, whole command", ours, *scores, *verdict(theirs / ours, 3))


def our_epoch(source: str, hidden: tuple[int, ...], batch: int) -> float:
    setup = set_up(source, ModelConfig("mlp", hidden=hidden), batch)
    return median_seconds(steps_of(setup, -(-len(setup.train) // batch)))


def mlp(source: str) -> None:
    print_header(["jax", "torch"], ["Seconds an epoch", "Ours", "torch", "Speed-up", "Target"])
    for hidden, batch, target in (((100,), 128, 2), ((100,), 32, None), ((512, 256), 128, None)):
        ours = in_fresh_process(our_epoch, source, hidden, batch)
        theirs = in_fresh_process(peers.torch_mlp_epoch, source, hidden, batch)
        title = f"784-{'-'.join(map(str, hidden))}-10, batch {batch}"
        print_row(title, ours, theirs, *verdict(theirs / ours, target))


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
    run_parts((logistic, mlp, recipes), PARTS.value, FASHION.value)


if __name__ == "__main__":
    app.run(main)
