"""Reading a CSV file as spreadsheets and people save it, or a text file that lists images."""

import csv
import io
import re
from collections.abc import Sequence, Set
from pathlib import Path
from typing import NamedTuple

from research.base.errors import UserError
from research.data.manifest import words
from research.data.sources.files import IMAGE_SUFFIXES, is_image

LIST_SUFFIXES = (".txt", ".lst", ".list")
_SEPARATORS = ",;\t|"
_TOP = 30  # The header is among this many first rows.

Row = tuple[int, list[str]]  # A line number, and the cells.


class NotLabelsError(UserError):
    """The file is some other table, or no table."""


class Sheet(NamedTuple):
    path: Path
    header: list[str]  # Blank if the file has none.
    lines: list[int]
    columns: list[list[str]]


def header_key(name: str) -> str:
    """A header without case, spaces or punctuation."""
    return "".join(words(name))


def read_sheet(path: Path, known_keys: Set[str]) -> Sheet:
    """The header is the line with most of `known_keys`, above the first image name."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    if path.name.lower().endswith(LIST_SUFFIXES):
        return _as_list(text, path)
    separator = max(_SEPARATORS, key=lambda separator: _regularity(text[:20_000], separator))
    header, rows = _part_at_header(_rows(text, separator, path), known_keys, path)
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise UserError(
                f"{path} line {line} has more cells than the {len(header)} columns. "
                "Put quotes round text that holds the separator."
            )
    columns = [
        [cells[c] if c < len(cells) else "" for _, cells in rows] for c in range(len(header))
    ]
    return Sheet(path, header, [line for line, _ in rows], columns)


def _as_list(text: str, path: Path) -> Sheet:
    """Each line is an image's path, which may have spaces, and then perhaps its label."""
    suffixes = "|".join(map(re.escape, IMAGE_SUFFIXES))
    pattern = re.compile(rf"(.*?(?:{suffixes})|\S+)(?:[\s,;]+(.*))?", re.IGNORECASE)
    lines = {number: line.strip() for number, line in enumerate(text.splitlines(), 1)}
    found = {n: pattern.fullmatch(line) for n, line in lines.items() if not line.startswith("# ")}
    rows = {number: match.groups("") for number, match in found.items() if match}
    files, labels = ([cells[column] for cells in rows.values()] for column in (0, 1))
    if any(labels):
        return Sheet(path, ["file", "label"], list(rows), [files, labels])
    return Sheet(path, ["file"], list(rows), [files])


def _regularity(text: str, separator: str) -> tuple[int, int]:
    """How well a separator works: the rows that it splits, and how many of those agree."""
    rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    widths = [len(cells) for cells in rows if len(cells) > 1]
    return len(widths), max(map(widths.count, set(widths)), default=0)


def _rows(text: str, separator: str, path: Path) -> list[Row]:
    # Unless strict, the reader lets an unclosed quote swallow the rest of the file.
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    rows, line = [], 1
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if any(cells) and not _is_remark(cells):
                rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path} line {line} is not CSV ({error}). Check its quotes.") from None
    return rows


def _is_remark(cells: list[str]) -> bool:
    return cells[0].startswith(("# ", "sep=")) and not any(cells[1:]) and not is_image(cells[0])


def _part_at_header(
    rows: Sequence[Row], known: Set[str], path: Path
) -> tuple[list[str], list[Row]]:
    top = [cells for _, cells in rows[:_TOP]]
    first_file = next((i for i, cells in enumerate(top) if any(map(is_image, cells))), _TOP)
    wide = [i for i, cells in enumerate(top) if sum(map(bool, cells)) > 1]
    if not wide:
        return top[0] if top else [], list(rows[1:])
    matches = {i: len(known & {*map(header_key, top[i])}) for i in wide if i < first_file}
    if not matches:
        return [""] * len(top[wide[0]]), list(rows[first_file:])
    if not any(matches.values()) and first_file == _TOP:
        raise NotLabelsError(f"{path} needs a header line, such as `file,label`.")
    start = max(matches, key=lambda i: matches[i]) if any(matches.values()) else max(matches)
    return top[start], [row for row in rows[start + 1 :] if row[1] != top[start]]
