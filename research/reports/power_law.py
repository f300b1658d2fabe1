"""Fitting error = floor + A / size^alpha + B / examples^beta (Hoffmann et al., 2022)."""

import itertools
from typing import NamedTuple

import numpy as np
import scipy.optimize
from jaxtyping import Float

Column = Float[np.ndarray, " points"]
_STARTS, _STEEPEST, _RESAMPLES = (0.1, 0.4, 1.2), 3.0, 300


class Law(NamedTuple):
    floor: float
    size_scale: float
    size_exponent: float
    data_scale: float
    data_exponent: float

    def __call__(self, size: np.ndarray, examples: np.ndarray) -> np.ndarray:
        by_size = self.size_scale * np.power(size, -self.size_exponent, dtype=float)
        return self.floor + by_size + self.data_scale * np.power(examples, -self.data_exponent)

    def in_units(self, size: float, examples: float) -> "Law":
        """The same law, for counts that are multiplied by these."""
        return self._replace(
            size_scale=self.size_scale * size**self.size_exponent,
            data_scale=self.data_scale * examples**self.data_exponent,
        )


class Fit(NamedTuple):
    law: Law
    resampled: list[Law]  # Their spread is the law's uncertainty.
    scatter: Float[np.ndarray, "resamples points"]  # Of the logarithms, in each resample.

    def at(self, size: float, examples: float) -> np.ndarray:
        """What a new point might be: the law's uncertainty, and a point's scatter about it."""
        laws = np.array([law(np.array(size), np.array(examples)) for law in self.resampled])
        return (laws[:, None] * np.exp(self.scatter)).ravel()


def fit(size: Column, examples: Column, errors: Column) -> Fit:
    """By least squares on logarithms. The residuals are then resampled, and each copy fitted."""
    least = float(size.min()), float(examples.min())
    points = size / least[0], examples / least[1]  # So that all five numbers are near 1.
    top, third = errors.max(), 1 / 3
    starts = (
        Law(errors.min() / top / 2, third, a, third, b)
        for a, b in itertools.product(_STARTS, _STARTS)
    )
    law = min(
        (_refined(start, points, errors / top) for start in starts), key=lambda found: found[1]
    )[0]
    fitted = law(*points)
    rng, freedom = np.random.default_rng(0), len(errors) - len(law)
    residuals = np.log(errors / top / fitted) * np.sqrt(len(errors) / freedom)
    # Few points say little of their own noise, so its level is drawn too, as in Student's t.
    levels = np.sqrt(freedom / rng.chisquare(freedom, (_RESAMPLES, 1)))
    copies = levels * rng.choice(residuals, (_RESAMPLES, len(errors)))
    laws = [law, *(_refined(law, points, fitted * np.exp(noise))[0] for noise in copies)]
    law, *others = (Law(*np.multiply(one, (top, top, 1, top, 1))).in_units(*least) for one in laws)
    return Fit(law, others, copies)


def _refined(start: Law, points: tuple[Column, Column], errors: Column) -> tuple[Law, float]:
    def misses(numbers: np.ndarray) -> np.ndarray:
        return np.log(Law(*numbers)(*points) / errors)

    bounds = 0, Law(np.inf, np.inf, _STEEPEST, np.inf, _STEEPEST)
    found = scipy.optimize.least_squares(misses, start, bounds=bounds, max_nfev=200)
    return Law(*found.x), found.cost


class Frontier(NamedTuple):
    compute: Column
    size: Column
    examples: Column
    error: Column


def frontier(law: Law, size: Column, examples: Column, compute: Column) -> Frontier:
    """The least error that each budget buys, among sizes and data within the ranges that were run.

    Compute is taken to be a power of the size times a power of the examples.
    """
    terms = np.column_stack([np.ones(len(size)), np.log(size), np.log(examples)])
    scale, by_size, by_data = np.linalg.lstsq(terms, np.log(compute))[0]
    sizes, by_data = np.geomspace(size.min(), size.max(), 400), max(by_data, 1e-9)
    least, most = np.log([examples.min(), examples.max()])
    spent = scale + by_size * np.log(sizes)
    budgets = np.linspace(spent.min() + by_data * least + 1e-6, spent.max() + by_data * most, 40)
    affordable = (budgets[:, None] - spent) / by_data
    counts = np.exp(affordable.clip(least, most))
    errors = np.where(affordable >= least, law(sizes, counts), np.inf)
    best = np.arange(len(budgets)), errors.argmin(axis=1)
    return Frontier(np.exp(budgets), sizes[best[1]], counts[best], errors[best])
