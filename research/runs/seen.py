"""Storing which examples a run learned from: hashes of them and their groups, and no pixels."""

import numpy as np

from research.data.seen import DETAILS, Lot, Seen
from research.data.view import View
from research.runs.folder import RunFolder


def read_seen(folder: RunFolder) -> list[Lot]:
    lots, digests = folder.read_lots(), folder.read_array("seen")
    details = np.zeros(len(digests), DETAILS)
    if folder.require_record()["format_version"] > 1:
        details = folder.read_array("seen_details")
    ends = np.cumsum([lot["count"] for lot in lots[:-1]], dtype=int)
    return [
        Lot(View.from_record(lot), own, more, lot.get("group_column", ""))
        for lot, own, more in zip(
            lots, np.split(digests, ends), np.split(details, ends), strict=True
        )
    ]


def write_seen(folder: RunFolder, seen: Seen) -> None:
    count = sum(len(lot.digests) for lot in seen)
    folder.write_array("seen", count, (lot.digests for lot in seen))
    folder.write_array("seen_details", count, (lot.details for lot in seen))
    folder.write_lots(
        [
            lot.view.describe() | {"count": len(lot.digests), "group_column": lot.group_column}
            for lot in seen
        ]
    )
