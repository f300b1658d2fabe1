"""Distances as pure functions, for use under `jit`, `vmap` and `grad`."""

from collections.abc import Callable
from typing import Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from research.base.devices import host_device
from research.base.errors import check_choice
from research.knn.inputs import check_real, check_rows, check_same_shape, exact_float

Metric = Literal["l1", "l2", "cosine"]
METRICS: tuple[Metric, ...] = get_args(Metric)

Vector = Float[Array, " features"]
Scalar = Float[Array, ""]

# The most differences that `pairwise_distances` holds at once, unless one row of `a` needs more.
_TILE = 2**22


def l1(a: Vector, b: Vector) -> Scalar:
    difference = a - b
    return jnp.sum(difference * jnp.sign(difference))  # Unlike abs, this has gradient 0 at 0.


def l2(a: Vector, b: Vector) -> Scalar:
    return _length(a - b)


def cosine(a: Vector, b: Vector) -> Scalar:
    """One minus the cosine of the angle, and 1 if either vector is zero."""
    # Half the squared chord is the same quantity, without the cancellation at small angles.
    half_chord = jnp.sum(jnp.square(_unit(a) - _unit(b))) / 2
    return jnp.where(jnp.all(a == 0) | jnp.all(b == 0), 1, half_chord)


def _length(vector: Vector) -> Scalar:
    """The Euclidean norm, with gradient 0 at 0."""
    squared = jnp.sum(jnp.square(vector))
    return jnp.where(squared == 0, 0, jnp.sqrt(jnp.where(squared == 0, 1, squared)))


def _unit(vector: Vector) -> Vector:
    peak = jax.lax.stop_gradient(jnp.abs(vector).max())
    vector /= jnp.where(peak == 0, 1, peak)  # So that the squares neither overflow nor vanish.
    length = _length(vector)
    return vector / jnp.where(length == 0, 1, length)


_FUNCTIONS: dict[str, Callable[[Vector, Vector], Scalar]] = {"l1": l1, "l2": l2, "cosine": cosine}


def pairwise_distances(a: ArrayLike, b: ArrayLike, metric: Metric = "l2") -> Float[Array, "a b"]:
    """The distance from every row of `a` to every row of `b`, by direct differences.

    It is a pure function, which works under `jit`, `vmap` and `grad`.

    Args:
        a: Vectors or images of shape (n, ...).
        b: Of shape (m, ...), with the same trailing axes as `a`.
        metric: "l1", "l2" or "cosine".

    Returns:
        Distances of shape (n, m). They are float32 unless JAX's 64-bit mode is on, so two close
        distances can round to one value. `search` ranks neighbours without that limit.
    """
    check_choice("metric", metric, METRICS)
    x, y = _checked(a, "a"), _checked(b, "b")
    check_same_shape(x.shape[1:], y.shape[1:], ("a", "b"))
    dtype = np.result_type(exact_float(x.dtype), exact_float(y.dtype))
    available = jax.dtypes.canonicalize_dtype(dtype)
    if dtype == available or any(isinstance(v, jax.core.Tracer) for v in (x, y)):
        return _pairwise(x, y, metric, available)
    # JAX would narrow this input before subtracting. Narrow the answer instead.
    with jax.enable_x64(True), jax.default_device(host_device()):
        return _pairwise(x, y, metric, dtype).astype(available)


def _checked(rows: ArrayLike, name: str) -> Array | np.ndarray:
    if not isinstance(rows, jax.Array):
        rows = np.asarray(rows)
        rows = rows.astype(rows.dtype.newbyteorder("="), copy=False)
    check_rows(rows.shape, name)
    check_real(rows.dtype, name)
    return rows


@jax.jit(static_argnames=("metric", "dtype"))
def _pairwise(a: Array, b: Array, metric: Metric, dtype: np.dtype) -> Float[Array, "a b"]:
    a, b = (rows.reshape(len(rows), -1).astype(dtype) for rows in (a, b))
    to_all = jax.vmap(_FUNCTIONS[metric], in_axes=(None, 0))
    one_row = jax.checkpoint(lambda row: to_all(row, b))
    return jax.lax.map(one_row, a, batch_size=min(len(a), max(1, _TILE // b.size)))
