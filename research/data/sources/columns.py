"""Telling a table's columns apart: which has the files, the labels, the splits and the groups."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from research.base.errors import UserError, suggestion
from research.data.config import DataConfig
from research.data.manifest import FOLDER, TEST, TRAIN, VALIDATION
from research.data.sources.files import is_image
from research.data.sources.sheets import NotLabelsError, Sheet, header_key, read_sheet

# Columns of true and false, and the splits that those mean.
_FLAGS = {"isvalid": (VALIDATION, TRAIN), "istest": (TEST, TRAIN), "istrain": (TRAIN, TEST)}
_TRUTHS = {"true": 0, "yes": 0, "1": 0, "false": 1, "no": 1, "0": 1}
# Header keys, the likeliest first.
_HEADERS = {
    "file": "filepath filepaths imagepath imgpath path filename filenames fname file imagename "
    "imgname imagefile image img images photo imageid imgid fileid idcode id name",
    "label": "label labels class classname classid category target breed species diagnosis dx y",
    "split": "split set subset dataset partition usage phase " + " ".join(_FLAGS),
    "group": "group groupid patientid patient subjectid subject cameraid camera lesionid",
}


class Entry(NamedTuple):
    line: int
    file: str
    label: str
    split: str
    group: str


class Table(NamedTuple):
    entries: list[Entry]
    headers: dict[str, str]  # Of the column that has each role, for the roles that have one.
    unused: dict[str, list[str]]  # The other columns, by header.


def read_table(path: Path, config: DataConfig, is_training: bool) -> Table:
    """Only a training table must have every column that the config names."""
    chosen = {role: getattr(config, f"{role}_column") for role in _HEADERS}
    known = {*" ".join(_HEADERS.values()).split(), *map(header_key, filter(None, chosen.values()))}
    sheet = read_sheet(path, known)
    places = {role: _named(sheet, role, name, is_training) for role, name in chosen.items()}

    filled = [c for c, name in enumerate(sheet.header) if name or any(sheet.columns[c])]
    if chosen["file"] is None:
        with_images = [c for c in filled if any(map(is_image, sheet.columns[c][:20]))]
        named = places["file"]
        places["file"] = ([c for c in named if c in with_images] or with_images or named)[:1]
    if not places["file"]:
        raise NotLabelsError(f"{path} has no column of image files. Name it with data.file_column.")
    if len(filled) == 2 and not any(sheet.header) and chosen["label"] != FOLDER:
        places["label"] = [c for c in filled if c not in places["file"]]

    used = {role: _only(sheet, role, found) for role, found in places.items() if found}
    names = [name or f"column {place + 1}" for place, name in enumerate(sheet.header)]
    unused = {names[c]: sheet.columns[c] for c in filled if c not in used.values()}
    blank = [""] * len(sheet.lines)
    files, labels, splits, groups = (
        sheet.columns[used[r]] if r in used else blank for r in _HEADERS
    )
    if "split" in used and (meaning := _FLAGS.get(header_key(sheet.header[used["split"]]))):
        splits = [meaning[_TRUTHS[s.lower()]] if s.lower() in _TRUTHS else s for s in splits]
    headers = {role: sheet.header[place] for role, place in used.items()}
    return Table(list(map(Entry, sheet.lines, files, labels, splits, groups)), headers, unused)


def _named(sheet: Sheet, role: str, chosen: str | None, required: bool) -> list[int]:
    if chosen == "off":
        return []
    wanted = _HEADERS[role].split() if chosen is None else [header_key(chosen)]
    keys = list(map(header_key, sheet.header))
    places = [place for name in wanted for place, key in enumerate(keys) if key == name]
    is_folder = (role, chosen) == ("label", FOLDER)
    if chosen is not None and required and not (places or is_folder):
        raise UserError(
            f"{sheet.path} has no column {chosen!r}. {suggestion(chosen, sheet.header)}"
        )
    return places


def _only(sheet: Sheet, role: str, places: Sequence[int]) -> int:
    """The first of these columns, if they say the same: as a class's number and its name do."""
    columns = [sheet.columns[place] for place in places]
    if len({*zip(*columns, strict=True)}) > min(len({*column}) for column in columns):
        rivals = " or ".join(repr(sheet.header[place]) for place in places)
        raise UserError(f"The {role}s in {sheet.path} could be {rivals}. Set data.{role}_column.")
    return places[0]
