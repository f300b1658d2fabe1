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
_NO_VALUE = {"#n/a", "n/a", "nan", "null", "?", "-"}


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
        entries = [_tidy(e, path, default) for e in read_entries(path, config, default == TRAIN)]
        has_splits = any(entry.split != default for entry in entries)
        missing = []
        for entry in entries:
            hint = entry.split if has_splits else split_named(path.name) or TRAIN
            name = (
                finder.find(entry.file, hint, f"{path} line {entry.line}") if entry.label else None
            )
            if not entry.label:
                rows[f"{path.name} line {entry.line}"] = entry
            elif name is None:
                missing.append(f"{entry.file!r} (line {entry.line})")
            elif (first := rows.setdefault(name, entry))[2:] != entry[2:]:
                raise UserError(
                    f"{path} line {entry.line} has {name} as {entry.label!r} in {entry.split}, "
                    f"but line {first.line} has it as {first.label!r} in {first.split}. Keep one."
                )
        if missing:
            kind = NotLabelsError if len(missing) == len(entries) else UserError
            raise kind(
                f"{path} lists images that are not in or under its folder: {listing(missing, 20)}."
            )

    if not rows:
        raise NotLabelsError(f"{paths[0]} lists no images.")
    _, _, texts, where, groups = zip(*rows.values(), strict=True)
    if any(groups):
        say(f"Splits and folds will keep each of {len(set(groups) - {''}):,} groups whole.")
    column = labels.interpret(_plain_numbers(texts, paths[0], config), config)
    _check_spellings(texts, paths[0])
    return Listing.of(
        files.ImageFiles(str(finder.root), list(rows)), list(rows), column, where, groups
    )


def _tidy(entry: Entry, path: Path, default_split: str) -> Entry:
    split = split_named(entry.split) if entry.split else default_split
    if split is None:
        raise UserError(
            f"{path} line {entry.line} has the split {entry.split!r}. Use train, validation or "
            "test there, or rename the column if it means something else."
        )
    label, group = (
        "" if text.lower() in _NO_VALUE else text for text in (entry.label, entry.group)
    )
    return entry._replace(label=labels.clean(label), split=split, group=group)


def _plain_numbers(texts: Sequence[str], path: Path, config: DataConfig) -> Sequence[str]:
    """`2,5` is a number in much of the world, and two labels elsewhere."""
    commas = [text for text in texts if "," in text]
    if (
        not commas
        or config.target == "class"
        or not all(re.fullmatch(r"[-+\d,]*", t) for t in texts)
    ):
        return texts
    if config.target == "auto":
        raise UserError(
            f"{path} has labels like {commas[0]!r}. Set data.target to `number` if the comma is a "
            "decimal point, or to `class`."
        )
    return [text.replace(",", ".") for text in texts]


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
