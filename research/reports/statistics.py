"""A mean over runs, with its spread and Student's confidence interval."""

import math
import statistics
from collections.abc import Iterable
from typing import NamedTuple

import scipy.special

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    """One run has no spread, and no interval."""

    mean: float
    std: float | None  # The sample's, with n - 1.
    runs: int

    @property
    def interval(self) -> tuple[float, float] | None:
        if self.std is None:
            return None
        t = float(scipy.special.stdtrit(self.runs - 1, (1 + CONFIDENCE) / 2))
        reach = t * self.std / math.sqrt(self.runs)
        return self.mean - reach, self.mean + reach


def estimate(values: Iterable[float]) -> Estimate | None:
    if not (values := list(values)):
        return None
    std = statistics.stdev(values) if len(values) > 1 else None
    return Estimate(statistics.fmean(values), std, len(values))
