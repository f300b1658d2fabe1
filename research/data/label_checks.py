"""Refusing labels that would run as classes, though they are not one class for each example."""

import re

from research.base.errors import UserError
from research.data.config import DataConfig
from research.data.manifest import FOLDER, Manifest, words

_MANY_VALUES = 10
_NAMES_OF_CLASSES = {
    *("class", "classes", "category", "id", "idx", "index", "code", "species", "breed", "type"),
    *("identity", "digit", "character", "letter"),
}
_NAMES_OF_EITHER = {"label", "labels", "target", "targets", "y", FOLDER}


def check_classes(examples: Manifest, config: DataConfig) -> None:
    """`data.target=class`, or the source's own list of classes, settles that they are classes."""
    if not examples.has_classes or examples.class_order or config.split_rules == 1:
        return
    names = sorted(set(examples.labels))
    _check_spellings(names, config.source)
    if config.target == "class":
        return
    if several := _with_several_labels(names):
        raise UserError(
            f"{several!r} in {config.source} looks like several labels, but an example can have "
            "only one class. If it is the name of one class, set data.target=class."
        )
    if _are_quantities(names, examples.label_column):
        values = sorted(map(int, names))
        raise UserError(
            f"The labels in {config.source} are {len(values):,} whole numbers from {values[0]:,} "
            f"to {values[-1]:,}. Set data.target=number if they are quantities, such as ages, or "
            "data.target=class if they name classes."
        )


def _check_spellings(names: list[str], source: str) -> None:
    """`Cat` and `cat`, or `01` and `1`, would silently be two classes. `A` and `a` may be."""
    seen: dict[str, str] = {}
    for name in names:
        key = name.lstrip("0") if name.isdigit() else name.casefold() if len(name) > 1 else name
        if (other := seen.setdefault(key, name)) != name:
            raise UserError(f"{source} has both {other!r} and {name!r}. Spell each class one way.")


def _with_several_labels(names: list[str]) -> str | None:
    """A name that is a list. Commas and spaces also occur within names, so they need evidence."""
    for name in names:
        if re.search(r"\w\s*[|;]\s*\w|^[\[({].*,.*[\])}]$", name):
            return name
    for separator in (r"\s*,\s*", r"\s*\+\s*", r"\s*/\s*", " "):
        parts = {name: re.split(separator, name) for name in names}
        lists = [name for name in names if len(parts[name]) > 1]
        known = set(names)
        combined = [name for name in lists if known.issuperset(parts[name])]
        more_names_than_words = len(names) > 1.5 * len({w for own in parts.values() for w in own})
        # ImageNet has `sea lion` beside `lion`, and other sets `hot dog`. Those are a few.
        if lists and (2 * len(combined) >= len(lists) or more_names_than_words):
            return (combined or lists)[0]
    return None


def _are_quantities(names: list[str], column: str) -> bool:
    """Class IDs run from 0 or 1 without gaps, or have leading zeros, or a header that says so."""
    if len(names) <= _MANY_VALUES or not all(re.fullmatch(r"0|-?[1-9]\d*", n) for n in names):
        return False
    header, values = set(words(column)), sorted(map(int, names))
    density = len(values) / (values[-1] - values[0] + 1)
    if header & _NAMES_OF_CLASSES:
        return False
    if header and not header & _NAMES_OF_EITHER:
        return True
    if values[0] in (0, 1) and density == 1:
        return False
    return column != FOLDER or density > 0.5  # Folders are often named by sparse IDs.
