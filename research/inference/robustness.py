"""A finished run's score at each severity of each corruption."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from research.base.errors import UserError
from research.base.progress import progress
from research.data.split import Split
from research.data.view import View
from research.inference.corruptions import CORRUPTIONS, SEVERITIES, corrupt, random_draws
from research.inference.predictor import Predictor

_VALUES_AT_ONCE = 2**21


def check_corruptible(view: View, held_out: bool = True) -> None:
    shape, dtype = view.shape, view.dtype
    if shape[2:] not in ((1,), (3,)) or min(shape[:2]) < 4 or dtype != "uint8":
        raise UserError(
            f"This needs 8-bit grey or colour images from 4 pixels up, not {dtype} of {shape}."
        )
    if not held_out:
        raise UserError("This measures on validation data. Set data.hold_out=true.")


def robustness(predictor: Predictor, split: Split) -> dict[str, Any]:
    """Accuracy, or RMSE for numbers. Each list starts with the clean images' score."""
    check_corruptible(predictor.view)
    metric, draws = "accuracy" if predictor.class_names else "rmse", random_draws(split.digests)
    size = max(1, _VALUES_AT_ONCE // math.prod(predictor.view.shape))

    def batches(kind: str, severity: int) -> Iterator[np.ndarray]:
        for number, images in enumerate(split.batches(size)):
            yield corrupt(images, draws[number * size : (number + 1) * size], kind, severity)

    clean = predictor.score(split.batches(size), split.labels)[metric]
    scores = {kind: [clean] for kind in CORRUPTIONS}
    with progress("Corruptions", len(CORRUPTIONS) * max(SEVERITIES)) as advance:
        for kind, found in scores.items():
            for severity in SEVERITIES[1:]:
                found.append(predictor.score(batches(kind, severity), split.labels)[metric])
                advance(1)
    return {"metric": metric, "severities": list(SEVERITIES), **scores}
