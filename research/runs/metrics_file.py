"""A run's metrics.jsonl, which has a JSON object on each line."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from research.runs.folder import RunFolder, main_process_only


def read_metrics(folder: RunFolder) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (folder.path / "metrics.jsonl").read_bytes().splitlines()]


def write_metrics(folder: RunFolder, lines: Iterable[Mapping[str, Any]]) -> None:
    folder.write_text("metrics.jsonl", "".join(json.dumps(line) + "\n" for line in lines))


@main_process_only
def append_metrics(folder: RunFolder, line: Mapping[str, Any]) -> None:
    with (folder.path / "metrics.jsonl").open("a") as file:
        file.write(json.dumps(line) + "\n")


@main_process_only
def write_test_metrics(folder: RunFolder, line: Mapping[str, Any]) -> None:
    """As the last line, in place of any that an interrupted test left."""
    write_metrics(folder, [*(old for old in read_metrics(folder) if old["split"] != "test"), line])
