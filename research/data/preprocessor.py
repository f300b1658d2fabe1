"""How a trained model takes its inputs, and bringing whatever a caller passes into that form."""

import dataclasses
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
from PIL import Image

from research.base.errors import UserError
from research.base.parallel import thread_map
from research.data import bands, value_range
from research.data.config import DataConfig
from research.data.images import (
    Options,
    ResizeConfig,
    Shape,
    UnreadableError,
    decode,
    from_samples,
    resize_array,
)
from research.data.value_range import FULL_SCALE, OutOfRangeError, ValueRange


@dataclasses.dataclass(frozen=True)
class Preprocessor:
    """The last three fields are those of `images.Options`."""

    shape: tuple[int, ...]  # (height, width, channels), or (features,).
    dtype: str = "uint8"
    framing: ResizeConfig | None = None
    squash: bool = False
    value_range: ValueRange | None = None

    @classmethod
    def from_record(cls, saved: Mapping[str, Any]) -> Self:
        """Format 1 has no `squash` or `value_range`: it cropped, and scaled by all 16 bits."""
        framing = saved["framing"] and ResizeConfig(**saved["framing"])
        values = saved.get("value_range", FULL_SCALE._asdict())
        return cls(
            tuple(saved["shape"]),
            saved["dtype"],
            framing,
            saved.get("squash", False),
            values and ValueRange(**values),
        )

    def describe(self) -> dict[str, Any]:
        return {
            "shape": list(self.shape),
            "dtype": self.dtype,
            "framing": self.framing and self.framing._asdict(),
            "squash": self.squash,
            "value_range": self.value_range and self.value_range._asdict(),
        }

    @property
    def options(self) -> Options:
        return Options(self.framing, self.squash, self.value_range)

    def with_resize(self, config: DataConfig) -> Self:
        """This model's preprocessor, under `data.resize` and `data.crop_fraction`."""
        options = resize_options(config, self.framing)
        return dataclasses.replace(self, framing=options.framing, squash=options.squash)

    @property
    def at_once(self) -> int:
        return min(max(2**26 // math.prod(self.shape), 1), 2**14)

    def batches(self, images: Any) -> Iterator[np.ndarray]:
        """From an array, one image, or a list of arrays, paths or Pillow images of any sizes."""
        if len(self.shape) == 1:
            yield self.check_values(_as_vectors(images, self.shape[0]))
            return
        if isinstance(images, str | os.PathLike | Image.Image):
            images = [images]
        elif hasattr(images, "shape"):
            images = _with_batch_axis(np.asarray(images), self.shape)
        if not len(images := images if isinstance(images, np.ndarray) else list(images)):
            raise UserError("There are no images to predict.")
        for start in range(0, len(images), self.at_once):
            batch = images[start : start + self.at_once]
            as_they_are = not (self.framing or self._scales(batch))
            if as_they_are and getattr(batch, "shape", ())[1:] == self.shape:
                yield self.check_values(batch)
            else:
                yield np.stack(list(thread_map(self.one_image, batch)))

    def one_image(self, image: Any) -> np.ndarray:
        if isinstance(image, str | os.PathLike | Image.Image):
            self.check_takes_files()
            file = image if isinstance(image, Image.Image) else os.fspath(image)
            try:
                return decode(file, Shape(*self.shape), self.options)[0]
            except UnreadableError as error:
                raise UserError(f"Cannot read {image}: {error}.") from None
        pixels = np.asarray(image)
        pixels = pixels[..., None] if pixels.ndim == 2 else pixels
        if pixels.ndim != 3 or not self._takes_channels(pixels):
            raise UserError(
                f"An image must be (height, width, channels) like {self.shape}, not {pixels.shape}."
            )
        if not self._scales(pixels):
            return resize_array(
                self.check_values(pixels[None])[0], Shape(*self.shape), self.options
            )
        try:
            picture = from_samples(bands.Samples(pixels), self.value_range)
            return picture.pixels(Shape(*self.shape), self.options)
        except (OutOfRangeError, UnreadableError) as error:
            raise UserError(f"An image cannot be used: {error}.") from None

    def _scales(self, array: Any) -> bool:
        """Whether this model was trained on deep image files, which this array is to be read as."""
        deep = self.dtype == "uint8" and self.value_range and self.value_range.only_deep
        return bool(deep) and isinstance(array, np.ndarray)

    def _takes_channels(self, array: np.ndarray) -> bool:
        converts = self.dtype == "uint8" and self.shape[2:] in ((1,), (3,))
        return array.shape[-1] == self.shape[-1] or (converts and array.shape[-1] <= 4)

    def check_takes_files(self) -> None:
        if len(self.shape) != 3 or self.dtype != "uint8":
            raise UserError(
                f"This model was trained on {self.dtype} arrays of shape {self.shape}, which an "
                "image file cannot give. Give it arrays."
            )

    def check_source(self, inputs: object) -> None:
        """That a source's examples, an array or else files, can be brought to this preprocessor."""
        if not isinstance(inputs, np.ndarray):
            self.check_takes_files()
            return
        if inputs.ndim != len(self.shape) + 1 or not self._takes_channels(inputs):
            raise UserError(
                f"This model takes examples of shape {self.shape}, not {inputs.shape[1:]}."
            )
        self._check_type(inputs[:1])

    def check_values(self, array: np.ndarray) -> np.ndarray:
        """Pixels on the wrong scale would give answers that look plausible, so they are refused."""
        array = self._check_type(array)
        try:
            if self.dtype != "uint8" or len(self.shape) == 1:
                value_range.check_array(array, self.value_range)
        except OutOfRangeError as error:
            raise UserError(f"These inputs cannot be used: {error}. Rescale them.") from None
        return array

    def _check_type(self, array: np.ndarray) -> np.ndarray:
        kind, dtype = array.dtype.kind, self.dtype
        if kind not in "buif" or (kind == "f" and not np.isfinite(array).all()):
            raise UserError("The inputs must be finite numbers.")
        if len(self.shape) == 1:
            return array
        if dtype == "uint8" and kind != "f" and array.min() >= 0 and array.max() <= 255:
            return array.astype(np.uint8, copy=False)
        if dtype == "uint8":
            raise UserError(
                f"This model takes whole numbers from 0 to 255, and these are {array.dtype}."
            )
        if np.dtype(dtype).kind == "f" and kind != "f":
            raise UserError(
                f"This model was trained on {dtype} images. Give these on the same scale."
            )
        return array.astype(dtype) if array.dtype == np.uint8 else array


def resize_options(config: DataConfig, framing: ResizeConfig | None = None) -> Options:
    """What the config's keys make of a checkpoint's framing, or of none."""
    if config.crop_fraction:
        return Options((framing or ResizeConfig())._replace(kept=config.crop_fraction))
    if config.resize == "squash" and framing:
        return Options(framing._replace(kept=1.0, squash=True))
    return Options(framing, squash=config.resize != "crop")


def _as_vectors(rows: Any, features: int) -> np.ndarray:
    array = np.asarray(rows)
    array = array.reshape(-1, 1) if array.ndim == 1 and features == 1 else np.atleast_2d(array)
    if array.shape[1:] != (features,) or not len(array):
        raise UserError(f"This model takes rows of {features} features, not shape {array.shape}.")
    return array


def _with_batch_axis(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if array.ndim == 4 or (array.ndim == 1 and array.dtype.kind in "OU"):
        return array
    if array.ndim == 3:
        ends_in_channels = array.shape[2] <= 4 or array.shape[2] == shape[2]
        is_one = ends_in_channels and array.shape[1:] != shape[:2]
        return array[None] if is_one else array[..., None]
    if array.shape == shape[:2]:
        return array[None, ..., None]
    raise UserError(f"Images must be (count, height, width, channels), not {array.shape}.")
