"""Noticing files of labels or splits beside class folders, so that none is passed over."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from research.data.manifest import split_named, words

_TELLING_WORDS = {
    *("label", "labels", "annotation", "annotations", "metadata", "meta", "manifest", "truth"),
    *("groundtruth", "gt", "split", "splits", "fold", "folds", "list", "trainval", "imagelabels"),
}
_TABLES = (".csv", ".tsv", ".jsonl")
_TEXTS = (".txt", ".lst", ".list", ".json", ".yaml", ".yml", ".xml")
_BINARY = (".xlsx", ".xls", ".ods", ".parquet", ".mat", ".pkl", ".npy")
_OUR_OWN = ("predictions.csv", "findings.csv")
_BYTES_READ = 2**16


def find(root: Path, others: Sequence[str], images: Sequence[str]) -> Iterator[str]:
    """Those of the `others` that seem to label or split the `images`. All are relative to `root`.

    A table counts if it names some of the images. Any other file must also have a name like
    `train.txt` or `labels.json`, since licences and checksums name images too.
    """
    names = None
    for path in others:
        name, suffix = os.path.basename(path), os.path.splitext(path)[1].lower()
        telling = bool(split_named(name) or _TELLING_WORDS & {*words(name)})
        if telling and suffix in _BINARY:
            yield path
        elif (suffix in _TABLES and name not in _OUR_OWN) or (telling and suffix in _TEXTS):
            names = names or _names(images)
            with open(root / path, "rb") as file:
                start = file.read(_BYTES_READ).replace(b"\0", b"").decode(errors="replace")
            found = names & {*re.split(r"""[\s,;|"'<>:/\\]+""", start)}
            if sum(telling or not token.isdigit() for token in found) > 1:
                yield path


def _names(images: Sequence[str]) -> set[str]:
    """Each file's name, or its last word if it has spaces, with and without the extension."""
    names = {os.path.basename(path).rpartition(" ")[2] for path in images}
    return names | {os.path.splitext(name)[0] for name in names}
