"""Telling a table's columns apart: which has the files, the labels, the splits and the groups."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from research.base.errors import UserError, listing, suggestion
from research.base.progress import say
from research.data.config import DataConfig
from research.data.listing import TEST, TRAIN, VALIDATION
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


def read_entries(path: Path, config: DataConfig, needs_labels: bool) -> list[Entry]:
    chosen = {role: getattr(config, f"{role}_column") for role in _HEADERS}
    known = {*" ".join(_HEADERS.values()).split(), *map(header_key, filter(None, chosen.values()))}
    sheet = read_sheet(path, known)
    places = {role: _named(sheet, role, name, needs_labels) for role, name in chosen.items()}

    filled = [c for c, name in enumerate(sheet.header) if name or any(sheet.columns[c])]
    if chosen["file"] is None:
        with_images = [c for c in filled if any(map(is_image, sheet.columns[c][:20]))]
        named = places["file"]
        places["file"] = ([c for c in named if c in with_images] or with_images or named)[:1]
    if not places["file"]:
        raise NotLabelsError(f"{path} has no column of image files. Name it with data.file_column.")
    if len(filled) == 2 and not any(sheet.header):
        places["label"] = [c for c in filled if c not in places["file"]]
    if needs_labels and not places["label"]:
        raise NotLabelsError(
            f"Which column of {path} has the labels? Name it with data.label_column. "
            f"The columns are {listing([sheet.header[c] or '(unnamed)' for c in filled], 12)}."
        )

    used = {role: _only(sheet, role, found) for role, found in places.items() if found}
    if any(sheet.header):
        say(f"{path.name}: " + ", ".join(f"{r}s from {sheet.header[c]!r}" for r, c in used.items()))
    blank = [""] * len(sheet.lines)
    files, labels, splits, groups = (
        sheet.columns[used[r]] if r in used else blank for r in _HEADERS
    )
    if "split" in used and (meaning := _FLAGS.get(header_key(sheet.header[used["split"]]))):
        splits = [meaning[_TRUTHS[s.lower()]] if s.lower() in _TRUTHS else s for s in splits]
    return list(map(Entry, sheet.lines, files, labels, splits, groups))


def _named(sheet: Sheet, role: str, chosen: str | None, required: bool) -> list[int]:
    if chosen == "off":
        return []
    wanted = _HEADERS[role].split() if chosen is None else [header_key(chosen)]
    keys = list(map(header_key, sheet.header))
    places = [place for name in wanted for place, key in enumerate(keys) if key == name]
    if chosen is not None and required and not places:  # A test table may well lack its labels.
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
