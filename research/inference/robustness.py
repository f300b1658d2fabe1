"""A finished run's score at each severity of each corruption."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from research.base.errors import UserError
from research.base.progress import progress
from research.data.preprocessor import Preprocessor
from research.data.split import Split
from research.inference.corruptions import CORRUPTIONS, SEVERITIES, corrupt, random_draws
from research.inference.predictor import Predictor

_VALUES_AT_ONCE = 2**21


def check_corruptible(preprocessor: Preprocessor, held_out: bool = True) -> None:
    shape, dtype = preprocessor.shape, preprocessor.dtype
    if shape[2:] not in ((1,), (3,)) or min(shape[:2]) < 4 or dtype != "uint8":
        raise UserError(
            "Corruptions need 8-bit grey or colour images of at least 4 pixels a side, not "
            f"{dtype} of {shape}."
        )
    if not held_out:
        raise UserError("This study measures on validation data. Set data.hold_out=true.")


def robustness(predictor: Predictor, split: Split) -> dict[str, Any]:
    """Accuracy, or RMSE for numbers. Each list starts with the clean images' score."""
    check_corruptible(predictor.preprocessor)
    metric, draws = "accuracy" if predictor.class_names else "rmse", random_draws(split.digests)
    size = max(1, _VALUES_AT_ONCE // math.prod(predictor.preprocessor.shape))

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
