"""The range of the training data's values: scaling deep images to 8 bits, and refusing outliers.

A deep image has more than 8 bits a sample. Sensors of 10 to 14 bits fill only a small part of a
16-bit file, so scaling by 65,535 would leave their images nearly black.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Shaped, UInt8

_WHITE = 65535
_MARGIN = 2  # An input is far outside a range if it passes an end by this many times its width.
_MOST_VALUES = 2**16  # The quantiles of an image are taken from about this many of its values.
_FAR_SHARE = 0.05  # An array is refused if more than this share of its values are far outside.

# An image's minimum, its 0.1% and 99.9% quantiles, and its maximum. NaN for an 8-bit image.
Spans = Float[np.ndarray, "*images 4"]


class OutOfRangeError(ValueError):
    """The message completes a sentence about the input."""


class ValueRange(NamedTuple):
    """The values that become black and white; or, for arrays, the least and the greatest."""

    low: float
    high: float
    checked: bool = False  # Whether to refuse inputs far outside it, instead of clipping them.
    only_deep: bool = False  # Whether the training data had no 8-bit image.

    @property
    def limits(self) -> tuple[float, float]:
        margin = _MARGIN * (self.high - self.low)
        return self.low - margin, self.high + margin

    def __str__(self) -> str:
        return f"{self.low:.6g} to {self.high:.6g}"


FULL_SCALE = ValueRange(0, _WHITE)


def span_of(values: np.ndarray) -> Spans:
    step = max(1, math.isqrt(values.size // _MOST_VALUES))
    inner = np.quantile(values[::step, ::step], (0.001, 0.999), method="nearest")
    return np.array([values.min(), *inner, values.max()], float)


def fit_to_images(spans: Spans) -> ValueRange | None:
    """The range for training images with these spans, or None if all have 8 bits.

    It is their minimum and maximum, unless a few hot pixels or a few images of another scale lie
    so far out that they would take the contrast from all the others.
    """
    deep = spans[~np.isnan(spans[:, 0])]
    if not len(deep):
        return None
    least, most = float(deep[:, 0].min()), float(deep[:, 3].max())
    if 2 * len(deep) < len(spans):  # They should look like the 8-bit images around them.
        white = 1 if most <= 1 else 2 ** max(8, int(most).bit_length()) - 1
        return ValueRange(min(least, 0), white, checked=True)
    skipped = max(len(deep) // 100, int(len(deep) >= 20))
    usual = ValueRange(np.sort(deep[:, 1])[skipped], np.sort(deep[:, 2])[-1 - skipped])
    if usual.high > usual.low:
        least, most = max(least, float(usual.limits[0])), min(most, float(usual.limits[1]))
    return ValueRange(least, most if most > least else least + 1, True, len(deep) == len(spans))


def to_8_bits(
    values: Shaped[np.ndarray, "h w c"], span: Spans, value_range: ValueRange | None
) -> UInt8[np.ndarray, "h w c"]:
    """Scales a deep image. Without a range, the model was trained on 8-bit images."""
    if not np.isfinite(span).all():
        raise OutOfRangeError("it holds NaN or infinity")
    own = ValueRange(span[0], span[3])
    if value_range is None or value_range[:2] == FULL_SCALE[:2]:
        low, high = 0.0, 1.0 if values.dtype.kind == "f" else float(_WHITE)
        if own.low < low or own.high > high:
            raise OutOfRangeError(f"its values, {own}, are outside 0 to {high:.0f}")
        if value_range is None and 0 < own.high < high / 16:
            raise OutOfRangeError(
                f"its values, {own}, would be nearly black to a model of 8-bit images"
            )
    else:
        (low, high), limits = value_range[:2], value_range.limits
        if value_range.checked and (span[1] < limits[0] or span[2] > limits[1]):
            raise OutOfRangeError(
                f"its values, {own}, are far outside the training images' {value_range}"
            )
    scaled = (values.astype(np.float32) - np.float32(low)) * np.float32(255 / (high - low))
    return np.rint(scaled.clip(0, 255)).astype(np.uint8)


def check_8_bit_image(value_range: ValueRange | None) -> None:
    if value_range and value_range.only_deep:
        raise OutOfRangeError(
            f"it has 8 bits, but the training images have more, with values from {value_range}"
        )


def fit_to_array(array: np.ndarray, training: np.ndarray) -> ValueRange:
    """For inputs that are not rescaled: the extremes of the rows where `training` is true.

    A few values say too little of the range to refuse anything by it.
    """
    rows = array.reshape(len(array), -1)
    low, high = float(rows.min(axis=1)[training].min()), float(rows.max(axis=1)[training].max())
    values = int(training.sum()) * rows.shape[1]
    return ValueRange(low, high, checked=high > low and values >= 100)


def check_array(array: np.ndarray, value_range: ValueRange | None) -> None:
    """Refuses images or feature vectors that are plainly on another scale than the training's."""
    if not (value_range and value_range.checked and array.size):
        return
    own, (low, high) = ValueRange(float(array.min()), float(array.max())), value_range.limits
    passes_a_limit = own.low < low or own.high > high
    far = passes_a_limit and np.mean((array < low) | (array > high)) > _FAR_SHARE
    like_pixels = array.ndim > 2 and value_range.low >= 0 and 100 < value_range.high <= 255
    if far or (like_pixels and 0 <= own.low < own.high <= 1):
        raise OutOfRangeError(
            f"their values, {own}, are on another scale than the training data's {value_range}"
        )
