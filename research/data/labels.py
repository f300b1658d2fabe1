"""From labels as sources write them to the one class map."""

import dataclasses
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from research.base.errors import UserError, listing, suggestion
from research.base.progress import say
from research.data.config import DataConfig
from research.data.listing import SPLITS, TRAIN, Listing

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_MEASUREMENT = re.compile(r"[-+]?\d+([.,\s]\d+)+")


def clean(name: str) -> str:
    """One spelling for names that look alike: macOS stores `é` as two characters."""
    return unicodedata.normalize("NFC", name).replace("\0", "").strip()


def as_texts(values: np.ndarray) -> list[str]:
    """Numbers, bytes or strings as text, with "" for NaN."""
    if values.dtype.kind == "f":
        return ["" if text == "nan" else text for text in map(str, values.tolist())]
    return [
        v.decode(errors="backslashreplace") if isinstance(v, bytes) else str(v)
        for v in values.tolist()
    ]


def interpret(texts: Sequence[str], config: DataConfig) -> np.ndarray:
    """Labels as `Listing` holds them: class names, or float targets."""
    cleaned = {text: clean(text) for text in set(texts)}
    texts, distinct = [cleaned[text] for text in texts], {*cleaned.values()} - {""}
    if infinite := distinct & {"inf", "-inf"}:
        raise UserError(f"A label is {infinite.pop()}. Repair or remove it.")
    not_numbers = sorted(text for text in distinct if not _NUMBER.fullmatch(text))
    if config.target == "number" and not_numbers:
        raise UserError(f"data.target is `number`, but the label {not_numbers[0]!r} is not one.")
    measured = sorted(filter(_MEASUREMENT.fullmatch, distinct))
    if config.target == "auto" and not_numbers and 2 * len(measured) > len(distinct):
        raise UserError(
            f"The labels look like measurements, but {not_numbers[0]!r} is not a plain number. "
            "Repair it, or set data.target to `number` for decimal commas, or to `class`."
        )
    fractions = not not_numbers and not all(float(text).is_integer() for text in distinct)
    if config.target == "number" or (config.target == "auto" and fractions):
        return np.array([float(text or "nan") for text in texts])
    if not not_numbers and not fractions:  # Spreadsheets turn 1 into 1.0.
        whole = {text: re.sub(r"\.0*$", "", text) for text in distinct}
        texts = [whole.get(text, "") for text in texts]
    return np.array(texts, object)


def in_order(names: Iterable[str]) -> list[str]:
    """Sorted, and by value if all are integers."""
    names = sorted(names)
    return sorted(names, key=int) if all(re.fullmatch(r"-?\d+", n) for n in names) else names


def drop_unlabelled(examples: Listing) -> Listing:
    """Leaves out empty labels, and the -1 with which publishers hide test labels."""
    labels = examples.labels
    hidden = labels == "" if examples.has_classes else np.isnan(labels)
    minus_one = labels == ("-1" if examples.has_classes else -1)
    for split in SPLITS:
        inside = examples.splits == split
        unknown = examples.has_classes and not minus_one[examples.splits == TRAIN].any()
        if split != TRAIN and (unknown or minus_one[inside].all()):
            hidden |= minus_one & inside
        if count := np.count_nonzero(hidden & inside):
            say(f"Left out {count:,} of {inside.sum():,} {split} examples that have no label.")
    return examples.take(np.flatnonzero(~hidden))


def select_classes(examples: Listing, config: DataConfig) -> Listing:
    """Applies `data.classes`, and then `data.positive_class`."""
    if config.classes is None and config.positive_class is None:
        return examples
    if not examples.has_classes:
        raise UserError("These labels are numbers, so there are no classes to choose from.")

    def find(name: str) -> str:
        known = in_order(set(examples.labels))
        if clean(name) not in known:
            raise UserError(f"The data has no class {name!r}. {suggestion(name, known)}")
        return clean(name)

    if config.classes is not None:
        kept = {find(name) for name in config.classes}
        examples = examples.take(np.flatnonzero([label in kept for label in examples.labels]))
    if config.positive_class is None:
        return examples
    positive = find(config.positive_class)
    order = (f"not {positive}", positive)
    labels = np.array(order, object)[(examples.labels == positive).astype(int)]
    return dataclasses.replace(examples, labels=labels, class_order=order)


def number_classes(examples: Listing) -> tuple[tuple[str, ...], np.ndarray]:
    """The class names and each example's class number, or no names and the float targets."""
    if not examples.has_classes:
        return (), examples.labels
    present = set(examples.labels)
    names = [name for name in dict.fromkeys(examples.class_order) if name in present]
    names += in_order(present - set(names))
    numbers = {name: number for number, name in enumerate(names)}
    return tuple(names), np.array([numbers[label] for label in examples.labels], np.int32)


def untrained_classes(examples: Listing) -> str | None:
    """A sentence that names the classes which training lacks, if there are any."""
    if not examples.has_classes:
        return None
    trained = set(examples.labels[examples.splits == TRAIN])
    for split in SPLITS:
        if extra := in_order(set(examples.labels[examples.splits == split]) - trained):
            return (
                f"The {split} split has classes that the training split lacks: "
                f"{listing([repr(name) for name in extra])}. "
                "Rename or remove them, or choose classes with data.classes."
            )
    return None
