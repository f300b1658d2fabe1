"""From stored values to what a model takes, by statistics of the training split."""

import dataclasses
import math
from typing import Any, Literal, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from research.data.split import Split
from research.data.stores import FeatureStore

Method = Literal["standard", "unit"]
_VALUES_AT_ONCE = 2**18
_MOST_VALUES = 2**26  # Past this many, evenly spaced examples stand for the split.
_LARGE_OFFSET = 30  # In standard deviations. Beside a larger mean, float32 loses what varies.


@dataclasses.dataclass(frozen=True)
class Normalization:
    """(x - mean) / std, for each channel or feature.

    8-bit data goes to the device as it is, and is normalised there. Other data is normalised on
    the host, in float64, since float32 could lose what varies about a large mean.
    """

    mean: tuple[float, ...]
    std: tuple[float, ...]
    eight_bit: bool

    @classmethod
    def fit(cls, train: Split, method: Method) -> Self:
        shape, eight_bit = train.store.shape, train.store.dtype == np.uint8
        if method == "unit" and (eight_bit or isinstance(train.store, FeatureStore)):
            return cls((0.0,), (255.0 if eight_bit else 1.0,), eight_bit)
        train = train.subsample(max(1000, _MOST_VALUES // math.prod(shape)))
        # Summing about one real value leaves a constant feature with exactly no variance.
        origin = next(train.batches(1)).reshape(-1, shape[-1])[0].astype(float)
        sums, squares, count = 0.0, 0.0, len(train) * math.prod(shape[:-1])
        for batch in train.batches(max(1, _VALUES_AT_ONCE // math.prod(shape))):
            values = np.subtract(batch.reshape(-1, shape[-1]).T, origin[:, None], order="C")
            sums, squares = sums + values.sum(axis=1), squares + np.square(values).sum(axis=1)
        std = np.sqrt(np.maximum(squares / count - np.square(sums / count), 0))
        mean = origin + sums / count
        if method == "unit":  # A linear model's bias absorbs a shift, so its optimum is the same.
            offsets = np.where(np.abs(mean) > _LARGE_OFFSET * np.where(std > 0, std, 1), mean, 0)
            return cls(tuple(offsets.tolist()), (1.0,) * len(offsets), eight_bit)
        return cls(tuple(mean.tolist()), tuple(np.where(std > 0, std, 1).tolist()), eight_bit)

    @classmethod
    def from_record(cls, saved: dict[str, Any]) -> Self:
        eight_bit = saved["dtype"] == "uint8" and "features" not in saved
        return cls(tuple(saved["mean"]), tuple(saved["std"]), eight_bit)

    def describe(self) -> dict[str, Any]:
        return {"mean": self.mean, "std": self.std}

    def folded(self, layer: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """A dense layer on normalised features, as one on the features as they are."""
        kernel = layer["kernel"] / np.array(self.std)[:, None]
        bias = layer["bias"] - (np.array(self.mean)[:, None] * kernel).sum(axis=0)
        return {"kernel": kernel.astype(np.float32), "bias": bias.astype(np.float32)}

    def denormalize(self, inputs: np.ndarray) -> np.ndarray:
        values = inputs * np.array(self.std) + np.array(self.mean)
        return values.round().clip(0, 255).astype(np.uint8) if self.eight_bit else values

    def on_host(self, inputs: np.ndarray) -> np.ndarray:
        """The first half of normalising. 8-bit data passes through unchanged."""
        if self.eight_bit:
            return inputs if inputs.dtype == np.uint8 else inputs.astype(np.float32)
        staged = np.empty(inputs.shape, np.float32)
        mean, std = np.array(self.mean), np.array(self.std)
        size = max(1, _VALUES_AT_ONCE // math.prod(inputs.shape[1:]))
        for start in range(0, len(inputs), size):
            staged[start : start + size] = (inputs[start : start + size] - mean) / std
        return staged

    def on_device(self, staged: ArrayLike) -> Array:
        """The second half of normalising, for what `on_host` returned."""
        values = jnp.asarray(staged, jnp.float32)
        if not self.eight_bit:
            return values
        mean, scale = np.array([self.mean, np.reciprocal(self.std)], np.float32)
        return (values - mean) * scale
