"""One pass over a listing: check every example, choose a shape, and keep what fits in memory."""

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import PIL
import xxhash

from research.base import hosts, optional
from research.base.errors import UserError
from research.base.parallel import core_count, process_map, thread_map
from research.base.progress import progress
from research.data import images
from research.data.cache import Arrays, cached
from research.data.config import DataConfig
from research.data.images import Framing, Original, Shape, UnreadableError
from research.data.listing import TRAIN, EncodedImages, Listing
from research.data.stores import MemoryStore, Originals, Store, StreamedStore
from research.data.view import View, with_crop

# Without data.image_size, images keep the size that most of them have, up to the first of
# these. Otherwise they get the second.
_LARGEST_KEPT = 256
_DEFAULT_SIZE = 64
# Parsing a small file holds the interpreter lock, so many files repay starting processes.
_FILES_FOR_PROCESSES = 4000
# Images that a checkpoint enlarges to this many times their pixels are cheaper to stream than keep.
_MUCH_ENLARGED = 4


@dataclasses.dataclass(frozen=True)
class Decoded:
    """The rows are the listing's."""

    store: Store
    digests: np.ndarray  # Of each example as the model sees it or, under a framing, of all of it.
    originals: Sequence[Original]  # Empty for feature vectors.
    faults: dict[int, str]  # Why each unreadable row is.
    whole: Originals | None  # None for feature vectors.

    @property
    def view(self) -> View:
        return View.of(self.store, self.whole)

    def check(self, examples: Listing, source: str) -> None:
        if self.faults:
            lines = [f"\n  {examples.names[row]}: {why}" for row, why in self.faults.items()]
            raise UserError(f"Repair or remove what cannot be read in {source}:{''.join(lines)}")


def decode_all(examples: Listing, config: DataConfig, view: View | None = None) -> Decoded:
    """Without a `view`, the training images and the config decide the shape."""
    shape, framing = None, None
    if view:
        view.check_source(examples.inputs)
        shape, framing = Shape(*view.shape) if len(view.shape) == 3 else None, view.framing
    framing = with_crop(framing, config.crop_fraction)
    if isinstance(examples.inputs, np.ndarray):
        return _from_array(examples.inputs, examples, config, shape, framing)
    files = examples.inputs
    if hosts.count() > 1:
        hosts.require_same(_spot_check(files, examples), "the files of the source")
    recipe = Path(__file__).read_text("utf-8"), Path(images.__file__).read_text("utf-8")
    training = xxhash.xxh3_64_hexdigest((examples.splits == TRAIN).tobytes())
    settings = (
        PIL.__version__,
        config.image_size,
        config.memory_gb,
        training,
        shape,
        framing,
        hosts.count(),
        optional.is_installed("grain"),
    )
    # The stamp is taken before the files are read, so an edit in between is noticed next time.
    survey = cached(
        f"{recipe}{settings}{files.stamp(examples.numbers)}",
        lambda: _decode_files(files, examples, config, shape, framing),
        worth_keeping=lambda survey: not survey["faults"],
    )
    whole = Originals(files, examples.numbers, examples.names, survey["sizes"], framing)
    shape = _shape(survey)
    store = MemoryStore(survey["pixels"]) if "pixels" in survey else StreamedStore(whole, shape)
    return Decoded(store, survey["digests"], _originals(survey), dict(survey["faults"]), whole)


def _spot_check(files: EncodedImages, examples: Listing) -> bytes:
    """Of every name, and a few files' content. To read them all is what sharing them out avoids."""
    digest = xxhash.xxh3_64("\0".join(examples.names).encode(errors="surrogatepass"))
    for number in examples.numbers[:: max(len(examples) // 64, 8)]:
        file = files[number]
        digest.update(Path(file).read_bytes() if isinstance(file, str) else file)
    return digest.digest()


def digests_in(view: View, originals: Originals, rows: np.ndarray) -> np.ndarray:
    """What `decode_all` would give these rows for another view."""
    shape = _whole(Shape(*view.shape)) if view.framing else Shape(*view.shape)
    plain = dataclasses.replace(originals, framing=None)
    return _digests(thread_map(lambda row: plain.read(row, shape), rows), view.framing)


def _choose_shape(originals: Sequence[Original], config: DataConfig) -> Shape:
    channels = 1 if all(original.grey for original in originals) else 3
    if config.image_size is None and originals:
        sizes = collections.Counter(original[:2] for original in originals)
        (height, width), count = sizes.most_common(1)[0]
        if 2 * count > len(originals) and max(height, width) <= _LARGEST_KEPT:
            return Shape(height, width, channels)
    size = config.image_size or _DEFAULT_SIZE
    return Shape(size, size, channels)


def _decode_files(
    files: EncodedImages,
    examples: Listing,
    config: DataConfig,
    given: Shape | None,
    framing: Framing | None,
) -> Arrays:
    """Guesses the shape from a few training images, and starts again if the rest disagree."""
    deciding = np.flatnonzero((examples.splits == TRAIN) | bool(given))
    few = examples.numbers[deciding[:: math.ceil(len(deciding) / 4)]]
    guess = _decode_batch([files[number] for number in few], Shape(1, 1, 3), None, keep=False)

    def shape_for(survey: Arrays, rows: Sequence[int]) -> Shape:
        originals = _originals(survey)
        readable = [originals[row] for row in rows if originals[row].mode]
        return given or _choose_shape(readable, config)

    def decoded_to(shape: Shape) -> Arrays:
        keep = _keeps(len(examples), shape, framing, guess["sizes"], config)
        return _decode_pass(files, examples.numbers, shape, framing, keep)

    survey = decoded_to(shape_for(guess, range(len(few))))
    shape = shape_for(survey, deciding.tolist())
    if shape == _shape(survey):
        return survey
    del survey
    return decoded_to(shape)


def _keeps(
    count: int, shape: Shape, framing: Framing | None, sizes: np.ndarray, config: DataConfig
) -> bool:
    """Whether to hold the resized images in memory, given the `sizes` of some originals."""
    gigabytes = count * math.prod(shape) / 1e9
    if gigabytes > config.memory_gb:
        feature = f"Streaming {gigabytes:.3g} GB of images"
        optional.require("grain", feature, "raise data.memory_gb to hold them in memory")
        return False
    enlarged = shape.height * shape.width >= _MUCH_ENLARGED * sizes.prod(axis=1).max()
    return not (framing and enlarged and optional.is_installed("grain"))


def _decode_pass(
    files: EncodedImages, numbers: np.ndarray, shape: Shape, framing: Framing | None, keep: bool
) -> Arrays:
    """Each host reads its own share of the files."""
    own = numbers[hosts.own_share(len(numbers))]
    first, *others = hosts.gather(_decode_share(files, own, shape, framing, keep))
    for other in others:
        first["faults"] += [(len(first["digests"]) + row, why) for row, why in other["faults"]]
        for name in first.keys() - {"shape", "faults"}:
            first[name] = np.concatenate([first[name], other[name]])
    return first


def _decode_share(
    files: EncodedImages, numbers: np.ndarray, shape: Shape, framing: Framing | None, keep: bool
) -> Arrays:
    count = len(numbers)
    size = max(1, min(500, count // (8 * core_count()), 2**23 // math.prod(shape)))
    starts = range(0, count, size)
    jobs = ([files[number] for number in numbers[start : start + size]] for start in starts)
    parallel_map = process_map if count >= _FILES_FOR_PROCESSES else thread_map
    batches = parallel_map(
        functools.partial(_decode_batch, shape=shape, framing=framing, keep=keep), jobs
    )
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


def _decode_batch(
    files: Sequence[str | bytes], shape: Shape, framing: Framing | None, keep: bool
) -> Arrays:
    survey = _empty_survey(len(files), shape, keep)
    for row, file in enumerate(files):
        try:
            pixels, original = images.decode(file, _whole(shape) if framing else shape)
        except UnreadableError as error:
            survey["faults"].append((row, str(error)))
            continue
        survey["digests"][row] = _digest(pixels, framing)
        survey["sizes"][row], survey["modes"][row] = original[:2], original.mode
        if keep:
            survey["pixels"][row] = images.conform(pixels, shape, framing) if framing else pixels
    return survey


def _whole(shape: Shape) -> Shape:
    return Shape(0, 0, shape.channels)


def _digest(pixels: np.ndarray, framing: Framing | None) -> bytes:
    """Whole images differ in shape, and the same bytes in rows of another length are another."""
    return xxhash.xxh3_128_digest(np.ascontiguousarray(pixels).data, len(pixels) if framing else 0)


def _shape(survey: Arrays) -> Shape:
    return Shape(*map(int, survey["shape"]))


def _originals(survey: Arrays) -> list[Original]:
    return list(map(Original, *survey["sizes"].T.tolist(), survey["modes"].tolist()))


def _from_array(
    inputs: np.ndarray,
    examples: Listing,
    config: DataConfig,
    shape: Shape | None,
    framing: Framing | None,
) -> Decoded:
    array = inputs if len(examples) == len(inputs) else inputs[examples.numbers]
    faults = {}
    if array.dtype.kind == "f":
        for row in np.flatnonzero(~np.isfinite(array).reshape(len(array), -1).all(axis=1)).tolist():
            faults[row] = "{} row {} holds NaN or infinity".format(*examples.names[row].split("/"))

    if array.ndim != 4:
        if config.image_size or framing:
            key = "image_size" if config.image_size else "crop_fraction"
            raise UserError(f"These examples are feature vectors, so data.{key} does not apply.")
        return Decoded(MemoryStore(array), _digests(array, None), [], faults, None)

    height, width, channels = array.shape[1:]
    originals = [Original(height, width, ("L", "LA", "RGB", "RGBA")[channels - 1])] * len(array)
    size, sizes = config.image_size, np.tile([height, width], (len(array), 1))
    shape = shape or Shape(size or height, size or width, 1 if channels < 3 else 3)
    whole = Originals(inputs, examples.numbers, examples.names, sizes, framing)
    store: Store = MemoryStore(array)
    if framing or shape != array.shape[1:]:
        streamed = array.dtype == np.uint8 and not _keeps(len(array), shape, framing, sizes, config)
        resized = (images.conform(image, shape, framing) for image in array)
        store = StreamedStore(whole, shape) if streamed else MemoryStore(np.stack(list(resized)))
    if not framing:
        seen = itertools.chain.from_iterable(store.batches(np.arange(len(array)), 256))
    elif channels == shape.channels:
        seen = itertools.chain(array)
    else:
        seen = itertools.chain(images.conform(image, _whole(shape)) for image in array)
    return Decoded(store, _digests(seen, framing), originals, faults, whole)


def _digests(examples: Iterable[np.ndarray], framing: Framing | None) -> np.ndarray:
    return np.array([_digest(example, framing) for example in examples], "S16")
