"""A run's size, data and compute, to fit a power law to."""

from collections.abc import Sequence
from typing import Any

from research.base.errors import UserError
from research.data.sampler import Sampler
from research.experiments.analyses.architectures import check as check
from research.experiments.configs import TrainExperiment
from research.experiments.shared import Shared
from research.experiments.study import SEED_KEYS
from research.runs.folder import RunFolder
from research.runs.record import Record, flatten

TAKES_FEATURES = True
_LEAST_OF_EACH = 3
_PASSES = 3  # A step costs about three times the products of a forward pass.


def check_together(records: Sequence[Record]) -> None:
    """A law needs a grid, and one run at each of its points but for seeds."""
    variants: dict[tuple[int, int], set[str]] = {}
    for record in records:
        keys = {k: v for k, v in flatten(record["config"]) if k not in SEED_KEYS}
        point = record["model"]["parameters"], record["counts"]["train"]
        variants.setdefault(point, set()).add(str(keys))
    if same := [point for point, own in variants.items() if len(own) > 1]:
        raise UserError(
            f"Several variants have {same[0][0]:,} parameters and {same[0][1]:,} examples. Vary "
            "only the model's size and data.train_limit, and keep that within the data."
        )
    models = [record["model"]["architecture"] | {"name": ""} for record in records]
    for key in {key: None for model in models for key in model}:
        values = (model.get(key, "") for model in models)
        designs = {value if isinstance(value, str | bool) else 0 for value in values}
        if len(designs) > 1:
            raise UserError(
                f"The models differ in model.{key}, but a scaling law is fitted to one "
                "architecture at several sizes. Sweep only keys that change the size."
            )
    sizes, counts = (len(set(axis)) for axis in zip(*variants, strict=True))
    if min(sizes, counts) < _LEAST_OF_EACH or len(variants) < _LEAST_OF_EACH**2:
        raise UserError(
            f"A scaling law needs {_LEAST_OF_EACH} sizes of model by {_LEAST_OF_EACH} of data, and "
            f"this study has {sizes} by {counts}. Sweep model.width and data.train_limit."
        )


def measure(config: TrainExperiment, shared: Shared, folder: RunFolder) -> dict[str, Any]:
    model, examples = folder.require_record()["model"], len(shared.hold_out()[0])
    epoch = Sampler(examples, config.batch_size, config.seed).steps_per_epoch
    seen = config.total_steps(epoch) / epoch * examples
    return {
        "size": model["parameters"],
        "examples": examples,
        "compute": _PASSES * model["flops"] * seen,
    }
