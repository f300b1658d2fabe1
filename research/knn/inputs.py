"""Checks on what users hand to k-NN, made on the host before anything compiles."""

import math
import numbers

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from research.base.errors import UserError

# Squared differences of values up to this size sum without overflow in float64.
LARGEST_FLOAT = 1e140
# Every integer up to this size is a float64.
LARGEST_INTEGER = 2**53


def as_rows(values: ArrayLike, name: str) -> np.ndarray:
    """Finite rows as uint8, float32 or float64, whichever is first to hold their type exactly."""
    try:
        rows = np.asarray(values)
    except ValueError:
        raise UserError(f"The rows of {name} differ in shape. Give them all one size.") from None
    check_rows(rows.shape, name)
    if rows.dtype in (np.uint8, np.bool_):
        return rows.astype(np.uint8, copy=False)
    check_real(rows.dtype, name)
    size = _check_range(rows, name, LARGEST_INTEGER if rows.dtype.kind in "iu" else LARGEST_FLOAT)
    # XLA takes the smallest float32 values for zero, which matters if none is much larger.
    return rows.astype(np.float64 if 0 < size < 1e-25 else exact_float(rows.dtype), copy=False)


def check_real(dtype: np.dtype, name: str) -> None:
    if dtype.kind not in "biuf" and not jnp.issubdtype(dtype, jnp.floating):
        raise UserError(f"{name} must hold real numbers, not {dtype}.")


def exact_float(dtype: np.dtype) -> type:
    """float32 if it holds every value of `dtype`, and otherwise float64."""
    narrow = dtype.itemsize <= (4 if jnp.issubdtype(dtype, jnp.floating) else 2)
    return np.float32 if narrow else np.float64


def check_rows(shape: tuple[int, ...], name: str) -> None:
    if 0 in shape:
        raise UserError(f"{name} is empty: its shape is {shape}.")
    if len(shape) < 2:
        raise UserError(
            f"{name} must have one row per example, but its shape is {shape}. "
            "Use x[None] for one vector, or x[:, None] for one feature."
        )


def check_same_shape(a: tuple[int, ...], b: tuple[int, ...], names: tuple[str, str]) -> None:
    """Row shapes must agree, though either may be flattened: HWC against CHW is refused."""
    axes_a, axes_b = ([n for n in shape if n != 1] for shape in (a, b))
    flattened = min(len(axes_a), len(axes_b)) <= 1 and math.prod(a) == math.prod(b)
    if axes_a != axes_b and not flattened:
        raise UserError(f"Rows of {names[0]} have shape {a}, but rows of {names[1]} have {b}.")


def check_k(k: object, rows: int, where: str = "training rows") -> None:
    if isinstance(k, bool) or not isinstance(k, numbers.Integral) or int(k) < 1:
        raise UserError(f"k must be a whole number of at least 1, not {k!r}.")
    if int(k) > rows:
        raise UserError(f"k={k} is more than the {rows:,} {where}. Lower k.")


def _check_range(rows: np.ndarray, name: str, largest: float) -> float:
    """Returns the largest magnitude."""

    def size(values: np.ndarray) -> float:
        return max(-values.min().item(), values.max().item())  # NaN if any value is.

    if (whole := size(rows)) <= largest:
        return whole
    number = next(i for i, row in enumerate(rows) if not size(row) <= largest)
    if not np.isfinite(rows[number]).all():
        raise UserError(f"{name} row {number} holds NaN or infinity. Repair or remove it.")
    raise UserError(f"{name} row {number} holds a value beyond ±{largest:.0e}. Rescale the data.")
