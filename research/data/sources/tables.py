"""A CSV file of image names and labels, beside the images."""

import collections
import functools
import os
import re
from collections.abc import Sequence
from pathlib import Path

from research.base.errors import UserError, listing
from research.base.progress import say
from research.data import labels
from research.data.config import DataConfig
from research.data.listing import TRAIN, Listing, split_named, words
from research.data.sources import files
from research.data.sources.sheets import Entry, NotLabelsError, read_entries

SUFFIXES = (".csv", ".tsv")
_NO_VALUE = {"#n/a", "#div/0!", "#ref!", "#value!", "#name?", "n/a", "nan", "null", "?", "-"}


def candidates(folder: Path, names: Sequence[str]) -> list[Path]:
    """The tables in a folder that may hold its labels, the likeliest kind only."""
    found = [n for n in names if n.lower().endswith(SUFFIXES) and "submission" not in n.lower()]
    by_split = [name for name in found if split_named(name)]
    by_label = [name for name in found if {"label", "labels"} & {*words(name)}]
    has_train = TRAIN in map(split_named, by_split)
    return [folder / name for name in (by_split if has_train else by_label or found)]


def read(paths: Sequence[Path], config: DataConfig) -> Listing:
    """From one table, or from one for each split."""
    splits = [split_named(path.name) or TRAIN for path in paths] if len(paths) > 1 else [TRAIN]
    if len(set(splits)) < len(paths):
        found = listing([path.name for path in paths])
        raise NotLabelsError(
            f"{paths[0].parent} has several tables: {found}. Give one as the source."
        )

    finder = _Finder(paths[0].parent)
    rows: dict[str, Entry] = {}
    for path, default in zip(paths, splits, strict=True):
        for name, entry in _locate(path, default, finder, config):
            if (first := rows.setdefault(name, entry))[2:] != entry[2:]:
                raise UserError(
                    f"{path} line {entry.line} has {name} as {entry.label!r} in {entry.split}, "
                    f"but line {first.line} has it as {first.label!r} in {first.split}. Keep one."
                )

    if not rows:
        raise NotLabelsError(f"{paths[0]} lists no images.")
    _, _, texts, where, groups = zip(*rows.values(), strict=True)
    if any(groups):
        say(f"Splits and folds will keep each of {len(set(groups) - {''}):,} groups whole.")
    column = labels.interpret(
        _decimal_points(texts) if config.target == "number" else texts, config
    )
    _check_spellings(texts, paths[0])
    return Listing.of(
        files.ImageFiles(str(finder.root), list(rows)), list(rows), column, where, groups
    )


def _locate(
    path: Path, default_split: str, finder: "_Finder", config: DataConfig
) -> list[tuple[str, Entry]]:
    """Each row with its image's path, or with its line if the image is missing or not needed."""
    entries = read_entries(path, config, needs_labels=default_split == TRAIN)
    # A blank split is the default only in a table that never spells the default out.
    spelled_out = any(split_named(entry.split) == default_split for entry in entries)
    located, found = [], 0
    for entry in entries:
        where = f"{path} line {entry.line}"
        label, group = ("" if t.lower() in _NO_VALUE else t for t in (entry.label, entry.group))
        split = (
            split_named(entry.split) if entry.split or (label and spelled_out) else default_split
        )
        if split is None:
            raise UserError(
                f"{where} has the split {entry.split!r}. Use train, validation or test there, "
                "or rename the column if it means something else."
            )
        hint = split if entry.split else split_named(path.name) or TRAIN
        name = finder.find(entry.file, hint, where) if label else None
        found += name is not None
        tidy = entry._replace(label=labels.clean(label), split=split, group=group)
        located.append((name or f"{entry.file} ({path.name} line {entry.line})", tidy))
    if not found and (missing := [name for name, entry in located if entry.label]):
        raise NotLabelsError(
            f"No image in {path} is in or under its folder: {listing(missing, 3)}."
        )
    return located


def _decimal_points(texts: Sequence[str]) -> Sequence[str]:
    """`2,5` as `2.5`, unless every comma could as well be marking thousands."""
    if any(re.fullmatch(r"[-+]?(0,\d+|\d+,(\d\d?|\d{4,}))", text) for text in texts):
        return [text if "." in text else text.replace(",", ".") for text in texts]
    return texts


def _check_spellings(texts: Sequence[str], path: Path) -> None:
    """`Cat` and `cat` would silently be two classes. `A` and `a` may really be."""
    seen: dict[str, str] = {}
    for text in sorted(set(texts)):
        if len(text) > 1 and (other := seen.setdefault(text.casefold(), text)) != text:
            raise UserError(f"{path} has both {other!r} and {text!r}. Spell each class one way.")


class _Finder:
    """Finds the image that a cell means: a path, a bare name, or an id without an extension."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def find(self, cell: str, split: str, where: str) -> str | None:
        cell = cell.replace("\\", "/")
        if os.path.isfile(os.path.join(self.root, cell)):
            return os.path.normpath(cell)
        # A path from another machine is matched by as much of its end as fits.
        parts = _fold(cell).split("/")
        tails = ["/".join(parts[start:]) for start in range(len(parts))]
        matches = next(
            (self._index[key] for key in (*tails, _as_id(cell)) if key in self._index), []
        )
        if len(matches) > 1:
            matches = [m for m in matches if split_named(os.path.dirname(m)) == split] or matches
        if len(matches) > 1:
            raise UserError(f"{where}: {cell!r} could be {listing(matches)}. Give its full name.")
        return matches[0] if matches else None

    @functools.cached_property
    def _index(self) -> dict[str, list[str]]:
        index = collections.defaultdict(list)
        for path in filter(files.is_image, files.walk(self.root)):
            parts = _fold(path).split("/")
            tails = ["/".join(parts[start:]) for start in range(len(parts))]
            stems = [os.path.splitext(tail)[0] for tail in tails]
            for key in {*tails, *stems, _as_id(stems[-1])}:
                index[key].append(path)
        return dict(index)


def _fold(name: str) -> str:
    return labels.clean(name).casefold()


def _as_id(name: str) -> str:
    """Spreadsheets rewrite the id 007 as 7 or 7.0. The slash keeps this key apart from names."""
    number = re.fullmatch(r"0*(\d+)(\.0+)?", name)
    return f"/{number[1]}" if number else _fold(name)
