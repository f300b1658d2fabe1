"""Storing which examples a run learned from: hashes of them and their groups, and no pixels."""

import numpy as np

from research.data.preprocessor import Preprocessor
from research.data.seen import DETAILS, Seen, SeenExamples
from research.runs import arrays
from research.runs.folder import RunFolder

_FILE = "checkpoints/seen.json"


def read_seen(folder: RunFolder) -> list[SeenExamples]:
    entries, digests = folder.read_json(_FILE)["lots"], arrays.read_array(folder, "seen")
    details = np.zeros(len(digests), DETAILS)
    if folder.require_record()["format_version"] > 1:
        details = arrays.read_array(folder, "seen_details")
    ends = np.cumsum([entry["count"] for entry in entries[:-1]], dtype=int)
    return [
        SeenExamples(Preprocessor.from_record(entry), own, more, entry.get("group_column", ""))
        for entry, own, more in zip(
            entries, np.split(digests, ends), np.split(details, ends), strict=True
        )
    ]


def write_seen(folder: RunFolder, seen: Seen) -> None:
    count = sum(len(entry.digests) for entry in seen)
    arrays.write_array(folder, "seen", count, (entry.digests for entry in seen))
    arrays.write_array(folder, "seen_details", count, (entry.details for entry in seen))
    entries = [
        entry.preprocessor.describe()
        | {"count": len(entry.digests), "group_column": entry.group_column}
        for entry in seen
    ]
    folder.write_json(_FILE, {"lots": entries})
