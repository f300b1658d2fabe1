"""From labels as sources write them to the one class map."""

import collections
import dataclasses
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from research.base import log
from research.base.errors import UserError, listing, suggestion
from research.data.config import DataConfig
from research.data.manifest import SPLITS, TRAIN, Manifest

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_MEASUREMENT = re.compile(r"[-+]?\d+([.,\s]\d+)+")
_INVISIBLE = dict.fromkeys(map(ord, "\0\u00ad\u200b\u200e\u200f\u2060\ufeff"))
_RARE = 0.01  # A -1 that is rarer than this among 0 and 1 marks a missing label.


def clean(name: str) -> str:
    """One spelling for names that look alike.

    macOS stores `é` as two characters, and text from the web has no-break and zero-width spaces.
    """
    return " ".join(unicodedata.normalize("NFC", name.translate(_INVISIBLE)).split())


def matching_form(name: str) -> str:
    """Equal for names that also differ in compatibility forms, such as full-width letters."""
    return clean(unicodedata.normalize("NFKC", name))


def as_texts(values: np.ndarray) -> list[str]:
    """Numbers, bytes or strings as text, with "" for NaN."""
    if values.dtype.kind == "f":
        return ["" if text == "nan" else text for text in map(str, values.tolist())]
    return [
        v.decode(errors="backslashreplace") if isinstance(v, bytes) else str(v)
        for v in values.tolist()
    ]


def interpret(texts: Sequence[str], config: DataConfig) -> np.ndarray:
    """Labels as `Manifest` holds them: class names, or float targets."""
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


def unify_spellings(examples: Manifest) -> Manifest:
    """Gives class names that differ only in their Unicode form the commonest of their spellings."""
    if not examples.has_classes:
        return examples
    commonest, spelling = dict[str, str](), {}
    for name, _ in collections.Counter(examples.labels).most_common():
        spelling[name] = commonest.setdefault(matching_form(name), name)
    if len(commonest) == len(spelling):
        return examples
    merged = [f"{name!r} as {usual!r}" for name, usual in spelling.items() if name != usual]
    log.warning(f"Read {listing(merged, 3)}, which differ only in Unicode form.")
    return dataclasses.replace(
        examples, labels=np.array([*map(spelling.get, examples.labels)], object)
    )


def minus_one_is_a_label(examples: Manifest, config: DataConfig) -> bool:
    """Whether -1 in the training split is a class or a target. More often it means "unknown"."""
    training = examples.labels[examples.splits == TRAIN]
    if not examples.has_classes:
        others = np.unique(training[(training != -1) & ~np.isnan(training)])
        return config.split_rules == 1 or len(others) <= 10 or others[0] < 0
    count, names = np.count_nonzero(training == "-1"), set(training) - {"-1", ""}
    is_declared = config.target == "class" or "-1" in (
        *examples.class_order,
        *(config.classes or ()),
    )
    is_signed = len(names) == 1 or any(re.fullmatch(r"-\d+", name) for name in names)
    if count and (config.split_rules == 1 or is_declared or is_signed):
        return True
    if names == {"0", "1"} and count > max(1, _RARE * len(training)) and not config.classes:
        raise UserError(
            "The labels are -1, 0 and 1. If -1 is a class, set data.target=class. If it marks "
            "unlabelled examples, set data.classes=0,1."
        )
    return False


def drop_unlabelled(examples: Manifest, keep_minus_one: bool) -> Manifest:
    """Leaves out empty labels and -1. A held-out split with only -1 is always unlabelled."""
    labels = examples.labels
    hidden = labels == "" if examples.has_classes else np.isnan(labels)
    minus_one = labels == ("-1" if examples.has_classes else -1)
    for split in SPLITS:
        inside = examples.splits == split
        if not keep_minus_one or (split != TRAIN and minus_one[inside].all()):
            hidden |= minus_one & inside
        if count := np.count_nonzero(hidden & inside):
            why = "the label -1 or none" if (hidden & inside & minus_one).any() else "no label"
            log.warning(f"Left out {count:,} of {inside.sum():,} {split} examples that have {why}.")
    return examples.take(np.flatnonzero(~hidden))


def select_classes(examples: Manifest, config: DataConfig) -> Manifest:
    """Applies `data.classes`, and then `data.positive_class`."""
    if config.classes is None and config.positive_class is None:
        return examples
    if not examples.has_classes:
        raise UserError(
            "These labels are regression targets, so there are no classes to choose from."
        )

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


def number_classes(examples: Manifest) -> tuple[tuple[str, ...], np.ndarray]:
    """The class names and each example's class number, or no names and the float targets."""
    if not examples.has_classes:
        return (), examples.labels
    present = set(examples.labels)
    names = [name for name in dict.fromkeys(examples.class_order) if name in present]
    names += in_order(present - set(names))
    numbers = {name: number for number, name in enumerate(names)}
    return tuple(names), np.array([numbers[label] for label in examples.labels], np.int32)


def untrained_classes(examples: Manifest) -> str | None:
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
