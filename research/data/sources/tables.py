"""Tables of image names and labels beside the images: CSV files, or text files that list them."""

import collections
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from research.base import log
from research.base.errors import UserError, listing
from research.data import groups, labels
from research.data.config import DataConfig
from research.data.manifest import FOLDER, TRAIN, Manifest, split_named, splits_in_paths, words
from research.data.sources import files
from research.data.sources.columns import Entry, Table, read_table
from research.data.sources.finder import Finder
from research.data.sources.sheets import LIST_SUFFIXES, NotLabelsError

SUFFIXES = (".csv", ".tsv")
_NO_VALUE = {"#n/a", "#div/0!", "#ref!", "#value!", "#name?", "n/a", "nan", "null", "?", "-"}


def candidates(folder: Path) -> list[Path]:
    """The tables that may hold a folder's labels: those in it, or else in its split folders."""
    if found := _likeliest_in(folder):
        return found
    inside = {
        name: _likeliest_in(folder / name)
        for name in files.children(folder)[0]
        if split_named(name)
    }
    if not any(found for name, found in inside.items() if split_named(name) == TRAIN):
        return []
    return [path for found in inside.values() for path in found]


def _likeliest_in(folder: Path) -> list[Path]:
    names = [name for name in files.children(folder)[1] if "submission" not in name.lower()]
    found = [name for name in names if name.lower().endswith(SUFFIXES)]
    lists = [name for name in names if name.lower().endswith(LIST_SUFFIXES)]
    by_label = [name for name in found if {"label", "labels"} & {*words(name)}]
    for kind in (found, [] if by_label else lists):
        by_split = [name for name in kind if split_named(name)]
        if TRAIN in map(split_named, by_split):
            return [folder / name for name in by_split]
    return [folder / name for name in by_label or found]


def read(root: Path, paths: Sequence[Path], config: DataConfig) -> Manifest:
    """From one table, or from one for each split. Images are named by their paths from `root`."""
    splits = [split_named(str(path.relative_to(root))) or TRAIN for path in paths]
    splits = splits if len(paths) > 1 else [TRAIN]
    if len(set(splits)) < len(paths):
        found = listing([str(path.relative_to(root)) for path in paths])
        raise NotLabelsError(f"{root} has several tables: {found}. Give one as the source.")

    rows: dict[str, Entry] = {}
    unused: dict[str, dict[str, str]] = collections.defaultdict(dict)
    finders = {path.parent: Finder(path.parent) for path in paths}
    tables = [
        read_table(path, config, split == TRAIN) for path, split in zip(paths, splits, strict=True)
    ]
    training = tables[splits.index(TRAIN)] if TRAIN in splits else tables[0]
    for path, split, table in zip(paths, splits, tables, strict=True):
        located = _locate(path, table, split, finders[path.parent], root, config)
        for name, entry in located:
            if (first := rows.setdefault(name, entry))[2:] != entry[2:]:
                raise UserError(
                    f"{path} line {entry.line} has {name} as {entry.label!r} in {entry.split}, "
                    f"but line {first.line} has it as {first.label!r} in {first.split}. Keep one."
                )
        for header, cells in table.unused.items():
            unused[header].update(zip((name for name, _ in located), cells, strict=True))
    if not rows:
        raise NotLabelsError(f"{paths[0]} lists no images.")

    names, headers = list(rows), dict(training.headers)
    where: Sequence[str]
    _, _, texts, where, group_names = zip(*rows.values(), strict=True)
    if "label" not in headers:
        texts, headers["label"] = _folder_labels(names, paths[0], training, config), FOLDER
    title = " and ".join(str(path.relative_to(root)) for path in paths)
    if named := [f"{role}s from {header!r}" for role, header in headers.items() if header]:
        log.info(f"{title}: {', '.join(named)}")
    if "group" not in headers and config.group_column is None and config.split_rules > 1:
        columns = {
            h: [_value(cells.get(n, ""), config) for n in names] for h, cells in unused.items()
        }
        if inferred := groups.infer_group_column(columns, texts, title):
            group_names, headers["group"] = tuple(columns[inferred]), inferred
    if others := [repr(header) for header in unused if header != headers.get("group")]:
        log.warning(f"{title}: these columns are not used: {listing(others, 12)}.")
    if len(paths) == 1 and config.split_column != "off" and set(where) == {TRAIN}:
        where = _splits_by_folder(names, texts) or where
    _mention_unlisted(root, rows, everywhere=Path(config.source).is_dir())
    column = labels.interpret(
        _decimal_points(texts) if config.target == "number" else texts, config
    )
    return Manifest.of(
        files.ImageFiles(str(root), names),
        *(names, column, where, group_names),
        label_column=headers["label"],
        group_column=headers.get("group", ""),
    ).in_splits()


def _locate(
    path: Path, table: Table, default_split: str, finder: Finder, root: Path, config: DataConfig
) -> list[tuple[str, Entry]]:
    """Each row with its image's path, or with its line if the image is missing."""
    # A blank split is the default only in a table that never spells the default out.
    spelled_out = default_split in map(split_named, {entry.split for entry in table.entries})
    blank_split = None if spelled_out else default_split
    entries = [_tidy(entry, path, table.headers, blank_split, config) for entry in table.entries]
    # train.csv is about the images in train/, however its own column splits them.
    own = split_named(path.name)
    found = finder.find_all([e.file for e in entries], [own or e.split for e in entries])
    missing = [f"{entry.file} ({path.name} line {entry.line})" for entry in entries]
    if entries and not any(found) and (default_split == TRAIN or any(e.label for e in entries)):
        raise NotLabelsError(
            f"No image in {path} is in or under its folder: {listing(missing, 3)}."
        )
    folder = "".join(f"{part}/" for part in path.parent.relative_to(root).parts)
    return [
        (os.path.join(folder, image) if image else name, entry)
        for image, name, entry in zip(found, missing, entries, strict=True)
    ]


def _folder_labels(
    names: Sequence[str], path: Path, table: Table, config: DataConfig
) -> tuple[str, ...]:
    """For a table with no labels: the outermost folders that differ, and are not splits."""
    folders = [[part for part in name.split("/")[:-1] if not split_named(part)] for name in names]
    for depth in range(max(map(len, folders))):
        found = tuple(labels.clean(parts[depth]) if depth < len(parts) else "" for parts in folders)
        if len(set(found) - {""}) > 1 and (config.label_column == FOLDER or not table.unused):
            return found
    columns = listing([*filter(None, table.headers.values()), *table.unused], 12)
    raise UserError(
        f"Which column of {path} has the labels? Name it with data.label_column, or set "
        f"data.label_column=folder if folders name the classes. The columns are {columns}."
    )


def _splits_by_folder(names: Sequence[str], texts: Sequence[str]) -> list[str] | None:
    """A folder that is named for its images' label, such as `train` or `test tube`, is no split."""
    by_class = all(name.partition("/")[0] == text for name, text in zip(names, texts, strict=True))
    return splits_in_paths(names, first_depth=int(by_class))


def _value(text: str, config: DataConfig) -> str:
    missing = text.lower() in _NO_VALUE or (text == "NA" and config.target != "class")
    return "" if missing else labels.clean(text)


def _tidy(
    entry: Entry, path: Path, headers: Collection[str], blank_split: str | None, config: DataConfig
) -> Entry:
    label, group = _value(entry.label, config), _value(entry.group, config)
    split = split_named(entry.split) if entry.split else blank_split
    if split is None and (label or "label" not in headers):
        raise UserError(
            f"{path} line {entry.line} has the split {entry.split!r}. Use train, validation or "
            "test there, or set data.split_column=off if the column means something else."
        )
    return entry._replace(label=label, split=split or TRAIN, group=group)


def _mention_unlisted(root: Path, listed: Collection[str], everywhere: bool) -> None:
    """If the source is a table and not its folder, only the folders of its images are searched."""
    if everywhere:
        beside = list(files.walk(root))
    else:
        folders = sorted(
            f for f in {os.path.dirname(name) for name in listed} if (root / f).is_dir()
        )
        beside = [os.path.join(f, name) for f in folders for name in files.children(root / f)[1]]
    if unlisted := [name for name in beside if files.is_image(name) and name not in listed]:
        log.warning(f"Passed over images that no table lists: {listing(unlisted, 3)}.")


def _decimal_points(texts: Sequence[str]) -> Sequence[str]:
    """`2,5` as `2.5`, unless every comma could as well be marking thousands."""
    if any(re.fullmatch(r"[-+]?(0,\d+|\d+,(\d\d?|\d{4,}))", text) for text in texts):
        return [text if "." in text else text.replace(",", ".") for text in texts]
    return texts
