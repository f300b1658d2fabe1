"""Recognising a column of IDs, such as patients or videos, whose rows must stay in one split."""

import collections
import re
from collections.abc import Mapping, Sequence

from research.base import log
from research.base.errors import UserError, listing
from research.data.manifest import words

_ID_WORDS = {
    *("id", "ids", "uid", "uuid", "guid", "identifier", "mrn", "patient", "subject", "participant"),
    *("person", "individual", "user", "author", "writer", "donor", "animal", "case", "study"),
    *("exam", "visit", "session", "series", "scan", "volume", "slide", "specimen", "lesion"),
    *("video", "clip", "movie", "sequence", "seq", "track", "recording", "scene", "camera"),
    *("batch", "lot", "plate", "well", "site", "location", "group", "cluster", "event"),
}
_COUNTING_WORDS = {"no", "nr", "num", "number", "name", "code", "key", "index", "idx"}
_LEAST_GROUPS = 5  # With fewer, a test split and a validation split cannot both be cut.


def infer_group_column(
    columns: Mapping[str, Sequence[str]], labels: Sequence[str], source: str
) -> str | None:
    """Which of a source's unused columns names its groups, if any. In doubt it asks.

    A column with repeated values is taken if its name says that it holds IDs. Under any other name
    it is suspect if it has many values, and each goes with one label far more often than by chance.
    """
    repeated = {name: values for name, values in columns.items() if _has_groups(values, labels)}
    named = [name for name in repeated if _is_named_as_id(name)]
    enclosing = [a for a in named if all(_determines(repeated[b], repeated[a]) for b in named)]
    if enclosing and len(set(repeated[enclosing[0]])) >= _LEAST_GROUPS:
        log.info(
            f"{source}: groups from {enclosing[0]!r}. Set data.group_column=off if they are not."
        )
        return enclosing[0]
    if suspects := named or [name for name in repeated if _predicts(repeated[name], labels)]:
        raise UserError(
            f"In {source}, the repeated values of {listing([repr(name) for name in suspects])} "
            "look like IDs of related images, which must not be split between training and test. "
            f"Set data.group_column={suspects[0]} to keep them together, or data.group_column=off."
        )
    return None


def _is_named_as_id(name: str) -> bool:
    """`case_id`, `Participant`, `videoName` and `caseid` are; `patient_age` is not."""
    parts = [word for word in words(name) if word not in _COUNTING_WORDS]
    forms = {re.sub(r"(ids?|s)$", "", word) for word in parts[-1:]} | set(parts[-1:])
    return bool(forms & _ID_WORDS) or parts[:1] == ["id"]


def _has_groups(values: Sequence[str], labels: Sequence[str]) -> bool:
    """A column that the label determines, such as a class's number, is no column of groups."""
    filled = [value for value in values if value]
    spells_the_label = _determines(labels, values) and not _are_fractions(set(labels))
    return 1 < len(set(filled)) < len(filled) and not spells_the_label


def _are_fractions(labels: set[str]) -> bool:
    """Each patient may have a measurement of their own, which then determines the patient."""
    return any(re.fullmatch(r"-?\d*\.\d*[1-9]\d*", label) for label in labels)


def _determines(keys: Sequence[str], values: Sequence[str]) -> bool:
    return len(set(zip(keys, values, strict=True))) == len(set(keys))


def _predicts(values: Sequence[str], labels: Sequence[str]) -> bool:
    pairs = [(value, label) for value, label in zip(values, labels, strict=True) if value and label]
    distinct = len({value for value, _ in pairs})
    if distinct < 2 * _LEAST_GROUPS or 3 * distinct > 2 * len(pairs):
        return False

    def agreeing(keys: Sequence[object]) -> int:
        return sum(count * (count - 1) for count in collections.Counter(keys).values())

    by_chance = agreeing([label for _, label in pairs]) / agreeing([0] * len(pairs))
    within_groups = agreeing(pairs) / agreeing([value for value, _ in pairs])
    return within_groups > by_chance + 0.8 * (1 - by_chance)
