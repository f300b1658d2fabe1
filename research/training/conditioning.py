"""A change of variables under which the linear model's objective is nearly round.

Pixels are so correlated that a solver needs hundreds of iterations in their own coordinates. This
centres and whitens them. The objective, penalties included, stays the same, and so does its
optimum.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from research.base.algebra import orthonormal
from research.data.normalization import Normalization
from research.data.split import Split
from research.models.param_utils import Tree
from research.training.objective import Classification, Objective, squared_error

_MOST_VALUES = 2**24  # Of the examples that the covariance is estimated from.
_MOST_DIRECTIONS = 1024
# A feature with a larger standard deviation is scaled to this, or it would hide all the others.
_LARGEST_SPREAD = 10
# The second derivative of cross-entropy by a logit, in the mean, once a model fits fairly well.
_CURVATURE = 0.005
# With fewer than this many examples for each feature, classes may well be separable.
_SEPARABLE, _DAMPING = 30, 30


class Conditioning(NamedTuple):
    """kernel = diag(units) (scale + basis diag(gains) basis^T) point.

    With a basis, the scale is uniform. The units are 1, but for features of a very large spread.
    """

    centre: np.ndarray
    units: np.ndarray
    scale: np.ndarray
    basis: np.ndarray
    gains: np.ndarray

    def to_kernel(self, point: Tree) -> Tree:
        return self.units[:, None] * self._whiten(point)

    def to_point_gradient(self, by_kernel: Tree) -> Tree:
        return self._whiten(self.units[:, None] * by_kernel)

    def _whiten(self, columns: Tree) -> Tree:
        along = self.gains[:, None] * _product(self.basis.T, columns)
        return self.scale[:, None] * columns + _product(self.basis, along)

    def to_weights(self, point: Tree) -> Tree:
        kernel = self.to_kernel(point[:-1])
        return {"kernel": kernel, "bias": point[-1] - _product(self.centre, kernel)}

    def to_point(self, weights: Tree) -> Tree:
        gains = 1 / (self.scale[0] + self.gains) - 1 / self.scale[0]
        inverse, kernel = self._replace(scale=1 / self.scale, gains=gains), weights["kernel"]
        return jnp.vstack(
            [
                inverse._whiten(kernel / self.units[:, None]),
                weights["bias"] + _product(self.centre, kernel),
            ]
        )


def _product(a: Tree, b: Tree) -> Tree:
    return jnp.matmul(a, b, precision="highest")


def is_logistic(objective: Objective) -> bool:
    return isinstance(objective, Classification) and objective.loss is not squared_error


def condition(
    train: Split, normalization: Normalization, objective: Objective, l2: float, diagonal: bool
) -> Conditioning:
    """A `diagonal` change keeps each weight apart, as a proximal step needs."""
    features = math.prod(train.store.shape)
    few = train.subsample(max(_MOST_DIRECTIONS, _MOST_VALUES // features))
    rows = np.array(normalization.on_device(normalization.on_host(few.load()))).reshape(
        len(few), -1
    )
    centre = rows.mean(axis=0, dtype=float).astype(np.float32)
    rows -= centre
    variances = np.einsum("nd,nd->d", rows, rows, dtype=float) / len(rows)
    units = _LARGEST_SPREAD / np.maximum(np.sqrt(variances), _LARGEST_SPREAD)
    rows *= units.astype(np.float32)
    variances *= np.square(units)
    logistic = is_logistic(objective)
    # Where the data hardly varies, the penalty is all the curvature that there is.
    floor = l2 / (_CURVATURE if logistic else 1) + 1e-6 * (variances.max() or 1)
    if logistic and len(train) < _SEPARABLE * features:
        # Classes that a plane separates are fitted equally well by many weights. Whitening the
        # faint directions too would pick ones that lean on noise.
        floor += _DAMPING * np.median(variances) * min(1, features / len(train))
    if diagonal:
        parts = (variances + floor) ** -0.5, np.zeros((features, 0)), np.zeros(0)
    else:
        spectrum, basis = _principal_axes(rows)
        stretch = (np.maximum(spectrum, 0) + floor) ** -0.5
        parts = np.full(features, stretch[0]), basis, stretch - stretch[0]
    return Conditioning(centre, *(part.astype(np.float32) for part in (units, *parts)))


def _principal_axes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The largest variances, rising, and their directions. Wide rows get a randomised estimate."""
    span = None
    if rows.shape[1] > _MOST_DIRECTIONS:
        mix = np.random.default_rng(0).standard_normal((len(rows), _MOST_DIRECTIONS), np.float32)
        span = orthonormal(rows.T if len(rows) <= _MOST_DIRECTIONS else rows.T @ mix)
    within = (rows if span is None else rows @ span).astype(float)
    spectrum, axes = np.linalg.eigh(within.T @ within / len(rows))
    return spectrum, axes if span is None else span @ axes
