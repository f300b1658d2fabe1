"""One pass over a manifest: check every example, choose a shape, and keep what fits in memory."""

import collections
import dataclasses
import functools
import math
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import PIL
import xxhash

from research.base import hosts, log, optional
from research.base.errors import UserError, listing
from research.base.parallel import core_count, one_blas_thread, process_map, thread_map
from research.base.progress import progress
from research.data import bands, copies, images, value_range
from research.data.cache import Arrays, cached, source_of
from research.data.config import DataConfig
from research.data.images import Options, Original, ResizeConfig, Shape, UnreadableError
from research.data.manifest import TRAIN, EncodedImages, Manifest
from research.data.preprocessor import Preprocessor, resize_options
from research.data.stores import MemoryStore, Originals, Store, StreamedStore, require_grain
from research.data.value_range import OutOfRangeError, ValueRange

# Without data.image_size, images keep the size that most of them have, up to the first of
# these. Otherwise they get the second.
_LARGEST_KEPT = 256
_DEFAULT_SIZE = 64
# Parsing a small file holds the interpreter lock, so many files repay starting processes.
_FILES_FOR_PROCESSES = 4000
# Images that a checkpoint enlarges to this many times their pixels are cheaper to stream than keep.
_MUCH_ENLARGED = 4
# Deep images are first decoded with this range, to find their own.
_PROVISIONAL = ValueRange(0, 1)
# The entries of a scan that do not have a row for each example.
_OF_THE_WHOLE = {"shape", "faults", "value_range"}


@dataclasses.dataclass(frozen=True)
class Decoded:
    """The rows are the manifest's."""

    store: Store
    preprocessor: Preprocessor
    digests: np.ndarray  # Of each example as the model sees it or, under a framing, of all of it.
    hashes: copies.Hashes
    originals: Sequence[Original]  # Empty for feature vectors.
    errors: dict[int, str]  # Why each unreadable row is.
    whole: Originals | None  # None for feature vectors.

    def check(self, examples: Manifest, source: str) -> None:
        if self.errors:
            lines = [f"\n  {examples.names[row]}: {why}" for row, why in self.errors.items()]
            far = any("are far outside" in why for why in self.errors.values())
            clipping = ", or set data.value_range to clip its values" if far else ""
            raise UserError(
                f"Repair or remove what cannot be read in {source}{clipping}:{''.join(lines)}"
            )


class _Pass(NamedTuple):
    """The settings of one pass over the files."""

    shape: Shape
    options: Options
    keep: bool  # The pixels, in memory.


def decode_all(
    examples: Manifest,
    config: DataConfig,
    preprocessor: Preprocessor | None = None,
    fit_range: bool = True,
) -> Decoded:
    """Without a `preprocessor`, the training images and the config decide the shape.

    With `fit_range` they decide the range of values too, and otherwise the preprocessor's stays.
    """
    shape, options = None, resize_options(config)
    if preprocessor:
        preprocessor.check_source(examples.inputs)
        shape, options = (
            Shape(*preprocessor.shape) if len(preprocessor.shape) == 3 else None,
            preprocessor.options,
        )
    if fit_range:
        options = options._replace(value_range=None)
    if isinstance(examples.inputs, np.ndarray):
        return _from_array(examples.inputs, examples, config, shape, options, fit_range)
    files = examples.inputs
    if fit_range and config.value_range:
        low, high = config.value_range
        options, fit_range = options._replace(value_range=ValueRange(low, high)), False
    recipe = source_of(sys.modules[__name__], bands, copies, images, value_range)
    training = xxhash.xxh3_64_hexdigest((examples.splits == TRAIN).tobytes())
    settings = (
        *(PIL.__version__, optional.is_installed("grain"), hosts.count(), training),
        *(config.image_size, config.memory_gb, shape, options, fit_range),
    )
    # The stamp is taken before the files are read, so an edit in between is noticed next time.
    scan = cached(
        f"{recipe}{settings}{files.stamp(examples.numbers)}",
        lambda: _decode_files(files, examples, config, shape, options, fit_range),
        worth_keeping=lambda scan: not scan["faults"],
    )
    if len(found := scan["value_range"]):
        fitted = ValueRange(*map(float, found[:2]), *map(bool, found[2:]))  # type: ignore[arg-type]
        options = options._replace(value_range=fitted)
    _mention_changes(scan, examples, options.value_range)
    whole = Originals(files, examples.numbers, examples.names, scan["sizes"], options)
    shape = _shape(scan)
    return Decoded(
        MemoryStore(scan["pixels"]) if "pixels" in scan else StreamedStore(whole, shape),
        Preprocessor(tuple(shape), "uint8", *options),
        scan["digests"],
        scan["hashes"],
        _originals(scan),
        dict(scan["faults"]),
        whole,
    )


def digests_in(preprocessor: Preprocessor, originals: Originals, rows: np.ndarray) -> np.ndarray:
    """The digests of these rows under another preprocessor. A row that it refuses is blank."""
    shape = (
        _whole(Shape(*preprocessor.shape)) if preprocessor.framing else Shape(*preprocessor.shape)
    )
    other = dataclasses.replace(originals, options=preprocessor.options)

    def digest(row: int) -> bytes:
        try:
            return _digest(other.read(row, shape), preprocessor.framing)
        except (UserError, UnreadableError):
            return b""

    return np.array(list(thread_map(digest, rows)), "S16")


def fits_in_memory(
    count: int, shape: Shape, options: Options, sizes: np.ndarray, config: DataConfig
) -> bool:
    """Whether to hold the resized images in memory, given the `sizes` of some originals."""
    gigabytes = count * math.prod(shape) / 1e9
    if gigabytes > config.memory_gb:
        if not (config.train_limit or config.shots):  # What is within the limit may fit after all.
            require_grain(gigabytes)
        return False
    enlarged = shape.height * shape.width >= _MUCH_ENLARGED * sizes.prod(axis=1).max()
    return not (options.framing and enlarged and optional.is_installed("grain"))


def _mention_changes(scan: Arrays, examples: Manifest, values: ValueRange | None) -> None:
    if len(animations := examples.names[scan["animated"]]):
        log.warning(
            f"Only the first frame of each animation is used: {listing(list(animations), 3)}."
        )
    if (deep := ~np.isnan(scan["spans"][:, 0])).any() and values:
        others = "" if deep.all() else f" The {np.sum(~deep):,} with 8 bits are left as they are."
        log.info(f"Scaled {deep.sum():,} images of over 8 bits from the range {values}.{others}")


def _choose_shape(originals: Sequence[Original], config: DataConfig) -> Shape:
    counts = collections.Counter(original.channels for original in originals)
    channels = max(counts, key=counts.__getitem__, default=1)
    if channels == 1 and 3 in counts:
        channels = 3
    if config.image_size is None and originals:
        sizes = collections.Counter(original[:2] for original in originals)
        (height, width), count = sizes.most_common(1)[0]
        if 2 * count > len(originals) and max(height, width) <= _LARGEST_KEPT:
            return Shape(height, width, channels)
    size = config.image_size or _DEFAULT_SIZE
    return Shape(size, size, channels)


def _decode_files(
    files: EncodedImages,
    examples: Manifest,
    config: DataConfig,
    given: Shape | None,
    options: Options,
    fit_range: bool,
) -> Arrays:
    """Guesses the shape from a few training images, and starts again if the rest disagree.

    Deep images always take a second pass, since the first finds the range that scales them.
    """
    training = examples.splits == TRAIN
    deciding = np.flatnonzero(training if training.any() else ~training)
    first_options = options._replace(value_range=_PROVISIONAL) if fit_range else options
    few = examples.numbers[deciding[:: math.ceil(len(deciding) / 4)]]
    trial = _Pass(Shape(1, 1, 3), first_options._replace(framing=None), keep=False)
    guess = _decode_batch([files[number] for number in few], trial)

    def shape_for(scan: Arrays, rows: Sequence[int]) -> Shape:
        if given:
            return given
        originals = _originals(scan)
        return _choose_shape([originals[row] for row in rows if originals[row].mode], config)

    def decoded(shape: Shape, options: Options, final: bool) -> Arrays:
        keep = fits_in_memory(len(examples), shape, options, guess["sizes"], config) and final
        return _decode_pass(files, examples.numbers, _Pass(shape, options, keep))

    def needs_range(scan: Arrays) -> bool:
        return fit_range and not np.isnan(scan["spans"]).all()

    scan = decoded(shape_for(guess, range(len(few))), first_options, not needs_range(guess))
    shape = shape_for(scan, deciding.tolist())
    if fit_range:
        readable = deciding[scan["modes"][deciding] != ""]
        options = options._replace(value_range=value_range.fit_to_images(scan["spans"][readable]))
    if shape != _shape(scan) or needs_range(scan):
        del scan
        scan = decoded(shape, options, final=True)
    return scan | {"value_range": np.array(options.value_range or (), float)}


def _decode_pass(files: EncodedImages, numbers: np.ndarray, settings: _Pass) -> Arrays:
    """Each host reads its own share of the files."""
    own = numbers[hosts.own_share(len(numbers))]
    first, *others = hosts.gather(_decode_share(files, own, settings))
    for other in others:
        first["faults"] += [(len(first["digests"]) + row, why) for row, why in other["faults"]]
        for name in first.keys() - _OF_THE_WHOLE:
            first[name] = np.concatenate([first[name], other[name]])
    return first


def _decode_share(files: EncodedImages, numbers: np.ndarray, settings: _Pass) -> Arrays:
    count = len(numbers)
    size = max(1, min(500, count // (8 * core_count()), 2**23 // math.prod(settings.shape)))
    starts = range(0, count, size)
    jobs = ([files[number] for number in numbers[start : start + size]] for start in starts)
    parallel_map = process_map if count >= _FILES_FOR_PROCESSES else thread_map
    batches = parallel_map(functools.partial(_decode_batch, settings=settings), jobs)
    scan = _empty_scan(count, settings)
    with progress("Decoding images", count) as advance:
        for start, batch in zip(starts, batches, strict=True):
            for name in batch.keys() - _OF_THE_WHOLE:
                scan[name][start : start + size] = batch[name]
            scan["faults"] += [(start + row, fault) for row, fault in batch["faults"]]
            advance(len(batch["digests"]))
    return scan


def _empty_scan(count: int, settings: _Pass) -> Arrays:
    return {
        "shape": tuple(settings.shape),
        "digests": np.zeros(count, "S16"),
        "hashes": np.zeros((count, copies.WORDS), np.uint64),
        "sizes": np.zeros((count, 2), np.int32),
        "modes": np.zeros(count, "U9"),
        "spans": np.full((count, 4), np.nan),
        "animated": np.zeros(count, bool),
        "faults": [],
    } | ({"pixels": np.zeros((count, *settings.shape), np.uint8)} if settings.keep else {})


def _decode_batch(files: Sequence[str | bytes], settings: _Pass) -> Arrays:
    (shape, options, keep), scan = settings, _empty_scan(len(files), settings)
    unhashed = collections.defaultdict[tuple[int, ...], dict[int, np.ndarray]](dict)  # By shape.
    for row, file in enumerate(files):
        try:
            picture = images.read(file, shape, options)
            height, width, scan["modes"][row] = picture.original
            scan["sizes"][row], scan["animated"][row] = (height, width), picture.animated
            if picture.span is not None:
                scan["spans"][row] = picture.span
            pixels = picture.pixels(_whole(shape) if options.framing else shape, options)
        except UnreadableError as error:
            scan["faults"].append((row, str(error)))
            continue
        scan["digests"][row] = _digest(pixels, options.framing)
        if keep:
            scan["pixels"][row] = picture.pixels(shape, options) if options.framing else pixels
        if min(height, width) >= copies.SMALLEST_SIDE:
            is_whole = pixels.shape == (height, width, picture.original.channels)
            as_it_is = is_whole and max(height, width) <= copies.LARGEST_SIDE
            small = pixels if as_it_is else picture.thumbnail(copies.LARGEST_SIDE, copies.SIDE)
            unhashed[small.shape][row] = small
    with one_blas_thread:
        for by_row in unhashed.values():
            scan["hashes"][list(by_row)] = copies.hash_images(np.array(list(by_row.values())))
    return scan


def _whole(shape: Shape) -> Shape:
    return Shape(0, 0, shape.channels)


def _digest(pixels: np.ndarray, framing: ResizeConfig | None) -> bytes:
    """Whole images differ in shape, and the same bytes in rows of another length are another."""
    return xxhash.xxh3_128_digest(np.ascontiguousarray(pixels).data, len(pixels) if framing else 0)


def _shape(scan: Arrays) -> Shape:
    return Shape(*map(int, scan["shape"]))


def _originals(scan: Arrays) -> list[Original]:
    return list(map(Original, *scan["sizes"].T.tolist(), scan["modes"].tolist()))


def _from_array(
    inputs: np.ndarray,
    examples: Manifest,
    config: DataConfig,
    shape: Shape | None,
    options: Options,
    fit_range: bool,
) -> Decoded:
    if config.value_range and config.split_rules > 1:
        raise UserError(
            "data.value_range is for image files, and arrays are not rescaled. Unset it."
        )
    array = inputs if len(examples) == len(inputs) else inputs[examples.numbers]
    sound = np.ones(len(array), bool)
    if array.dtype.kind == "f":
        sound = np.isfinite(array).reshape(len(array), -1).all(axis=1)
    errors = {
        row: "{} row {} holds NaN or infinity".format(*examples.names[row].split("/"))
        for row in np.flatnonzero(~sound).tolist()
    }
    if fit_range and not (array.dtype == np.uint8 and array.ndim == 4):
        options = options._replace(value_range=_fit_array(array, examples.splits, sound))

    if array.ndim != 4:
        if config.image_size or options.framing:
            key = "image_size" if config.image_size else "crop_fraction"
            raise UserError(f"These examples are feature vectors, so data.{key} does not apply.")
        preprocessor = Preprocessor(
            array.shape[1:], str(array.dtype), value_range=options.value_range
        )
        digests, hashes = _digests(array, None), copies.hash_images(array)
        return Decoded(MemoryStore(array), preprocessor, digests, hashes, [], errors, None)

    height, width, channels = array.shape[1:]
    mode = {1: "L", 3: "RGB"}.get(channels, f"{channels} bands")
    size, sizes = config.image_size, np.tile([height, width], (len(array), 1))
    has_alpha = config.split_rules == 1 and channels in (2, 4)
    shape = shape or Shape(size or height, size or width, channels - has_alpha)
    whole = Originals(inputs, examples.numbers, examples.names, sizes, options)
    store: Store = MemoryStore(array)
    if options.framing or shape != array.shape[1:]:
        held = array.dtype != np.uint8 or fits_in_memory(len(array), shape, options, sizes, config)
        resized = (images.resize_array(image, shape, options) for image in array)
        store = MemoryStore(np.stack(list(resized))) if held else StreamedStore(whole, shape)
    seen: Iterable[np.ndarray] = array
    if not options.framing:
        seen = store.array if isinstance(store, MemoryStore) else resized
    elif channels != shape.channels:
        seen = (images.resize_array(image, _whole(shape)) for image in array)
    digests = _digests(seen, options.framing)
    hashes = _hashes(array if sound.all() else np.nan_to_num(array, posinf=0, neginf=0))
    preprocessor = Preprocessor(tuple(shape), str(store.dtype), *options)
    originals = [Original(height, width, mode)] * len(array)
    return Decoded(store, preprocessor, digests, hashes, originals, errors, whole)


def _hashes(array: np.ndarray) -> copies.Hashes:
    content = xxhash.xxh3_128_hexdigest(np.ascontiguousarray(array).data)
    key = f"{source_of(copies)}{array.shape}{array.dtype}{content}"
    found = cached(key, lambda: {"hashes": copies.hash_images(array)}, lambda _: array.size > 1e7)
    return found["hashes"]


def _fit_array(array: np.ndarray, splits: np.ndarray, sound: np.ndarray) -> ValueRange | None:
    """The range of the training rows. The other splits must be on the same scale."""
    if not (training := sound & (splits == TRAIN)).any():
        return None
    fitted = value_range.fit_to_array(array, training)
    for split in set(splits) - {TRAIN}:
        try:
            value_range.check_array(array[sound & (splits == split)], fitted)
        except OutOfRangeError as error:
            raise UserError(f"The {split} inputs cannot be used: {error}. Rescale them.") from None
    return fitted


def _digests(examples: Iterable[np.ndarray], framing: ResizeConfig | None) -> np.ndarray:
    return np.array([_digest(example, framing) for example in examples], "S16")
