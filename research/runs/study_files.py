"""The files of a study: its list of runs, their measurements, and its tables and figures."""

import json
from collections.abc import Mapping
from typing import Any

from research.base.paths import atomic_write
from research.runs.folder import RunFolder


def read_members(folder: RunFolder) -> dict[str, Any]:
    """study.json, or nothing before it is written."""
    return folder.read_json_or_empty("study.json")


def write_members(folder: RunFolder, study: Mapping[str, Any]) -> None:
    folder.write_json("study.json", study)


def read_measurements(folder: RunFolder) -> dict[str, Any]:
    """What a study's analysis has measured of this run."""
    return folder.read_json_or_empty("measurements.json")


def write_measurements(folder: RunFolder, measurements: Mapping[str, Any]) -> None:
    folder.write_text("measurements.json", json.dumps(measurements))


def write_output(folder: RunFolder, name: str, content: str | bytes) -> None:
    """A table or a figure of a comparison."""
    (folder.path / name).parent.mkdir(exist_ok=True)
    with atomic_write(folder.path / name, durable=False) as file:
        file.write(
            content if isinstance(content, bytes) else content.encode(errors="backslashreplace")
        )


def drop_figures(folder: RunFolder) -> None:
    for path in folder.path.glob("figures/*"):
        if path.suffix in (".pdf", ".svg", ".csv"):
            path.unlink()
