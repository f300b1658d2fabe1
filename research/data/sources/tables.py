"""A CSV file of image names and labels, beside the images."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from research.base.errors import UserError, listing
from research.base.progress import say
from research.data import labels
from research.data.config import DataConfig
from research.data.listing import TRAIN, Listing, split_named, splits_in_paths, words
from research.data.sources import files
from research.data.sources.columns import Entry, read_entries
from research.data.sources.finder import Finder
from research.data.sources.sheets import NotLabelsError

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

    finder = Finder(paths[0].parent)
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
    where: Sequence[str]
    _, _, texts, where, groups = zip(*rows.values(), strict=True)
    if len(paths) == 1 and config.split_column != "off" and set(where) == {TRAIN}:
        where = splits_in_paths(list(rows)) or where
    _mention_unlisted(finder.root, rows)
    column = labels.interpret(
        _decimal_points(texts) if config.target == "number" else texts, config
    )
    if column.dtype == object:
        _check_spellings(column.tolist(), paths[0])
    return Listing.of(
        files.ImageFiles(str(finder.root), list(rows)), list(rows), column, where, groups
    )


def _locate(
    path: Path, default_split: str, finder: Finder, config: DataConfig
) -> list[tuple[str, Entry]]:
    """Each row with its image's path, or with its line if the image is missing."""
    entries = read_entries(path, config, needs_labels=default_split == TRAIN)
    # A blank split is the default only in a table that never spells the default out.
    spelled_out = any(split_named(split) == default_split for split in {e.split for e in entries})
    entries = [
        _tidy(entry, path, None if spelled_out else default_split, config) for entry in entries
    ]
    # train.csv is about the images in train/, however its own column splits them.
    own = split_named(path.name)
    found = finder.find_all([e.file for e in entries], [own or e.split for e in entries])
    names = [f"{entry.file} ({path.name} line {entry.line})" for entry in entries]
    if not any(found) and any(entry.label for entry in entries):
        raise NotLabelsError(f"No image in {path} is in or under its folder: {listing(names, 3)}.")
    return [
        (image or name, entry) for image, name, entry in zip(found, names, entries, strict=True)
    ]


def _tidy(entry: Entry, path: Path, blank_split: str | None, config: DataConfig) -> Entry:
    def value(text: str) -> str:
        missing = text.lower() in _NO_VALUE or (text == "NA" and config.target != "class")
        return "" if missing else labels.clean(text)

    split = split_named(entry.split) if entry.split else blank_split
    if split is None and value(entry.label):
        raise UserError(
            f"{path} line {entry.line} has the split {entry.split!r}. Use train, validation or "
            "test there, or set data.split_column=off if the column means something else."
        )
    return entry._replace(label=value(entry.label), split=split or TRAIN, group=value(entry.group))


def _mention_unlisted(root: Path, listed: Collection[str]) -> None:
    folders = {os.path.dirname(name) for name in listed}
    beside = [
        os.path.join(folder, name)
        for folder in sorted(folders)
        if (root / folder).is_dir()
        for name in files.children(root / folder)[1]
    ]
    if unlisted := [name for name in beside if files.is_image(name) and name not in listed]:
        say(f"Passed over images that no table lists: {listing(unlisted, 3)}.")


def _decimal_points(texts: Sequence[str]) -> Sequence[str]:
    """`2,5` as `2.5`, unless every comma could as well be marking thousands."""
    if any(re.fullmatch(r"[-+]?(0,\d+|\d+,(\d\d?|\d{4,}))", text) for text in texts):
        return [text if "." in text else text.replace(",", ".") for text in texts]
    return texts


def _check_spellings(texts: Sequence[str], path: Path) -> None:
    """`Cat` and `cat`, or `01` and `1`, would silently be two classes. `A` and `a` may be."""
    seen: dict[str, str] = {}
    for text in sorted(set(texts)):
        key = text.lstrip("0") if text.isdigit() else text.casefold() if len(text) > 1 else text
        if text and (other := seen.setdefault(key, text)) != text:
            raise UserError(f"{path} has both {other!r} and {text!r}. Spell each class one way.")
