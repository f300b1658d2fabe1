"""Reading a CSV file as spreadsheets and people save it, and telling its columns apart."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from research.base.errors import UserError, listing, suggestion
from research.data.config import DataConfig
from research.data.listing import words
from research.data.sources.files import is_image

# Header names without case, spaces or punctuation. The first that a table has wins.
_HEADERS = {
    "file": "filepath filepaths imagepath imgpath path filename filenames fname file imagename "
    "imgname imagefile image img images photo imageid imgid fileid idcode id name",
    "label": "label labels class classname category target breed species diagnosis dx y",
    "split": "split set subset dataset partition usage phase",
    "group": "group groupid patientid patient subjectid subject cameraid camera lesionid",
}
_SEPARATORS = ",;\t|"


class NotLabelsError(UserError):
    """The file is some other table, or no table."""


class Entry(NamedTuple):
    line: int
    file: str
    label: str
    split: str
    group: str


Row = tuple[int, list[str]]


def read_entries(path: Path, config: DataConfig, needs_labels: bool = True) -> list[Entry]:
    header, rows = _table(path, config)
    columns = _columns(path, header, rows, config, needs_labels)
    entries = []
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise UserError(
                f"{path} line {line} has more cells than the {len(header)} columns. "
                "Put quotes round text that holds the separator."
            )
        padded = cells + [""] * len(header)
        entries.append(Entry(line, *("" if c is None else padded[c] for c in columns)))
    return entries


def _key(name: str) -> str:
    return "".join(words(name))


def _table(path: Path, config: DataConfig) -> tuple[list[str], list[Row]]:
    """The header, which is blank if the file has none, and the rows under it."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    separator = max(_SEPARATORS, key=lambda s: _regularity(_rows(text[:20_000], s, path)))
    rows = [(line, cells) for line, cells in _rows(text, separator, path) if not _is_remark(cells)]

    known = {*" ".join(_HEADERS.values()).split()}
    known |= {_key(name) for name in (config.file_column, config.label_column) if name}
    wide = [place for place, (_, cells) in enumerate(rows[:30]) if sum(map(bool, cells)) > 1]
    first_file = next(
        (p for p, (_, cells) in enumerate(rows[:30]) if any(map(is_image, cells))), 30
    )
    above = [place for place in wide if place < first_file]
    matches = {place: len(known & {*map(_key, rows[place][1])}) for place in above}
    if any(matches.values()):
        start = max(matches, key=lambda place: matches[place])
    elif above and first_file < 30:
        start = above[-1]
    elif above:
        raise NotLabelsError(f"{path} needs a header line, such as `file,label`.")
    elif first_file < 30 and wide:
        return [""] * len(rows[wide[0]][1]), rows[first_file:]
    else:
        return rows[0][1] if rows else [], rows[1:]
    header = rows[start][1]
    return header, [row for row in rows[start + 1 :] if row[1] != header]


def _rows(text: str, separator: str, path: Path) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise UserError(f"{path} line {reader.line_num} is not CSV: {error}.") from None
    return [(line, cells) for line, cells in rows if any(cells)]


def _regularity(rows: Sequence[Row]) -> tuple[int, int]:
    """How well a separator works: the rows that it splits, and how many of those agree."""
    widths = [len(cells) for _, cells in rows if len(cells) > 1]
    return len(widths), max(map(widths.count, set(widths)), default=0)


def _is_remark(cells: list[str]) -> bool:
    return cells[0].startswith(("# ", "sep=")) and not any(cells[1:]) and not is_image(cells[0])


def _columns(
    path: Path, header: list[str], rows: list[Row], config: DataConfig, needs_labels: bool
) -> list[int | None]:
    """The places of the file, label, split and group columns."""
    keys = [_key(name) for name in header]

    def find(role: str, chosen: str | None = None) -> list[int]:
        if chosen is None:
            return [
                i for name in _HEADERS[role].split() for i, key in enumerate(keys) if key == name
            ]
        places = [i for i, key in enumerate(keys) if key == _key(chosen)]
        if not places and needs_labels:  # A test table may well lack the labels.
            raise UserError(f"{path} has no column {chosen!r}. {suggestion(chosen, header)}")
        return places

    def values(column: int) -> list[str]:
        return [cells[column] if column < len(cells) else "" for _, cells in rows]

    filled = [c for c in range(len(header)) if header[c] or any(values(c))]
    with_images = [c for c in filled if any(map(is_image, values(c)[:20]))]
    named = find("file", config.file_column)
    file = [c for c in named if c in with_images or config.file_column] or with_images or named
    if not file:
        raise NotLabelsError(f"{path} has no column of image files. Name it with data.file_column.")
    split = find("split")
    group = [] if config.group_column == "off" else find("group", config.group_column)
    label = find("label", config.label_column)
    if not label and needs_labels and len(filled) == 2 and not any(header):
        label = [c for c in filled if c != file[0]]
    if not label and needs_labels:
        raise NotLabelsError(
            f"Which column of {path} has the labels? Name it with data.label_column. "
            f"The columns are {listing([header[c] or '(unnamed)' for c in filled], 12)}."
        )
    # A number and a name for the same classes are no conflict.
    if len({*zip(*map(values, label), strict=True)}) > min(
        (len({*values(c)}) for c in label), default=0
    ):
        rivals = " or ".join(repr(header[c]) for c in label)
        raise UserError(f"The labels in {path} could be {rivals}. Choose with data.label_column.")
    return [places[0] if places else None for places in (file, label, split, group)]
