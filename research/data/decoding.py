"""One pass over a listing: check every example, choose a shape, and keep what fits in memory."""

import collections
import dataclasses
import functools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import PIL
import xxhash

from research.base.errors import UserError
from research.base.parallel import core_count, process_map, thread_map
from research.base.progress import progress
from research.data import images
from research.data.cache import Arrays, cached
from research.data.config import DataConfig
from research.data.images import Original, Shape, UnreadableError
from research.data.listing import TRAIN, EncodedImages, Listing
from research.data.stores import MemoryStore, Originals, Store, StreamedStore

# Without data.image_size, images keep the size that most of them have, up to the first of
# these. Otherwise they get the second.
_LARGEST_KEPT = 256
_DEFAULT_SIZE = 64
# Parsing a small file holds the interpreter lock, so many files repay starting processes.
_FILES_FOR_PROCESSES = 4000


@dataclasses.dataclass(frozen=True)
class Decoded:
    """The rows are the listing's."""

    store: Store
    digests: np.ndarray  # Equal for examples that are equal as the model sees them.
    originals: Sequence[Original]  # Empty for feature vectors.
    faults: dict[int, str]  # Why each unreadable row is.
    resized_from: Originals | None  # None if the store holds every image whole.

    def check(self, examples: Listing, source: str) -> None:
        if self.faults:
            lines = [f"\n  {examples.names[row]}: {why}" for row, why in self.faults.items()]
            raise UserError(f"Repair or remove what cannot be read in {source}:{''.join(lines)}")


def decode_all(examples: Listing, config: DataConfig, shape: Shape | None = None) -> Decoded:
    """Without a `shape`, the training images and the config decide it."""
    if isinstance(examples.inputs, np.ndarray):
        return _from_array(examples.inputs, examples, config, shape)
    files = examples.inputs
    recipe = Path(__file__).read_text("utf-8"), Path(images.__file__).read_text("utf-8")
    training = xxhash.xxh3_64_hexdigest((examples.splits == TRAIN).tobytes())
    settings = PIL.__version__, config.image_size, config.memory_gb, training, shape
    # The stamp is taken before the files are read, so an edit in between is noticed next time.
    survey = cached(
        f"{recipe}{settings}{files.stamp(examples.numbers)}",
        lambda: (
            _decode_pass(files, examples.numbers, shape, config)
            if shape
            else _decode_files(files, examples, config)
        ),
        worth_keeping=lambda survey: not survey["faults"],
    )
    whole, shape = (
        Originals(files, examples.numbers, examples.names, survey["sizes"]),
        _shape(survey),
    )
    store = MemoryStore(survey["pixels"]) if "pixels" in survey else StreamedStore(whole, shape)
    resized_from = whole if np.any(whole.sizes != shape[:2]) else None
    return Decoded(
        store, survey["digests"], _originals(survey), dict(survey["faults"]), resized_from
    )


def _choose_shape(originals: Sequence[Original], config: DataConfig) -> Shape:
    channels = 1 if all(original.grey for original in originals) else 3
    if config.image_size is None and originals:
        sizes = collections.Counter(original[:2] for original in originals)
        (height, width), count = sizes.most_common(1)[0]
        if 2 * count > len(originals) and max(height, width) <= _LARGEST_KEPT:
            return Shape(height, width, channels)
    size = config.image_size or _DEFAULT_SIZE
    return Shape(size, size, channels)


def _decode_files(files: EncodedImages, examples: Listing, config: DataConfig) -> Arrays:
    """Guesses the shape from a few training images, and starts again if the rest disagree."""
    training = np.flatnonzero(examples.splits == TRAIN)

    def shape_for(survey: Arrays, rows: Sequence[int]) -> Shape:
        originals = _originals(survey)
        return _choose_shape([originals[row] for row in rows if originals[row].mode], config)

    few = examples.numbers[training[:: math.ceil(len(training) / 4)]]
    guess = _decode_batch([files[number] for number in few], Shape(1, 1, 3), keep=False)
    survey = _decode_pass(files, examples.numbers, shape_for(guess, range(len(few))), config)
    shape = shape_for(survey, training.tolist())
    if shape == _shape(survey):
        return survey
    del survey
    return _decode_pass(files, examples.numbers, shape, config)


def _decode_pass(
    files: EncodedImages, numbers: np.ndarray, shape: Shape, config: DataConfig
) -> Arrays:
    count = len(numbers)
    keep = count * math.prod(shape) <= config.memory_gb * 1e9
    size = max(1, min(500, count // (8 * core_count()), 2**23 // math.prod(shape)))
    starts = range(0, count, size)
    jobs = ([files[number] for number in numbers[start : start + size]] for start in starts)
    parallel_map = process_map if count >= _FILES_FOR_PROCESSES else thread_map
    batches = parallel_map(functools.partial(_decode_batch, shape=shape, keep=keep), jobs)
    survey = _empty_survey(count, shape, keep)
    with progress("Decoding images", count) as advance:
        for start, batch in zip(starts, batches, strict=True):
            for name in batch.keys() - {"shape", "faults"}:
                survey[name][start : start + size] = batch[name]
            survey["faults"] += [(start + row, fault) for row, fault in batch["faults"]]
            advance(len(batch["digests"]))
    return survey


def _empty_survey(count: int, shape: Shape, keep: bool) -> Arrays:
    return {
        "shape": shape,
        "digests": np.zeros(count, "S16"),
        "sizes": np.zeros((count, 2), np.int32),
        "modes": np.zeros(count, "U5"),
        "faults": [],
    } | ({"pixels": np.zeros((count, *shape), np.uint8)} if keep else {})


def _decode_batch(files: Sequence[str | bytes], shape: Shape, keep: bool) -> Arrays:
    survey = _empty_survey(len(files), shape, keep)
    for row, file in enumerate(files):
        try:
            pixels, original = images.decode(file, shape)
        except UnreadableError as error:
            survey["faults"].append((row, str(error)))
            continue
        survey["digests"][row] = xxhash.xxh3_128_digest(pixels.data)
        survey["sizes"][row], survey["modes"][row] = original[:2], original.mode
        if keep:
            survey["pixels"][row] = pixels
    return survey


def _shape(survey: Arrays) -> Shape:
    return Shape(*map(int, survey["shape"]))


def _originals(survey: Arrays) -> list[Original]:
    return list(map(Original, *survey["sizes"].T.tolist(), survey["modes"].tolist()))


def _from_array(
    inputs: np.ndarray, examples: Listing, config: DataConfig, shape: Shape | None
) -> Decoded:
    array = inputs if len(examples) == len(inputs) else inputs[examples.numbers]
    faults = {}
    if array.dtype.kind == "f":
        for row in np.flatnonzero(~np.isfinite(array).reshape(len(array), -1).all(axis=1)).tolist():
            faults[row] = "{} row {} holds NaN or infinity".format(*examples.names[row].split("/"))

    originals, resized_from = [], None
    if array.ndim == 4:
        height, width, channels = array.shape[1:]
        originals = [Original(height, width, ("L", "LA", "RGB", "RGBA")[channels - 1])] * len(array)
        size = config.image_size
        shape = shape or Shape(size or height, size or width, 1 if channels < 3 else 3)
        if shape[:2] != (height, width):
            sizes = np.tile([height, width], (len(array), 1))
            resized_from = Originals(inputs, examples.numbers, examples.names, sizes)
        if shape != array.shape[1:]:
            array = np.stack([images.conform(image, shape) for image in array])
    elif config.image_size is not None:
        raise UserError("These examples are feature vectors, so data.image_size does not apply.")
    rows = np.ascontiguousarray(array).reshape(len(array), -1)
    digests = np.array([xxhash.xxh3_128_digest(row.data) for row in rows], "S16")
    return Decoded(MemoryStore(array), digests, originals, faults, resized_from)
