"""A run folder: its record, its result and its state. Other modules here own its other files."""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from research.base import hosts
from research.base.csv_text import as_csv
from research.base.errors import UserError
from research.base.paths import atomic_write
from research.runs.migrations import migrate
from research.runs.record import FORMAT_VERSION, Record, continuing, versions

BEST = "best"  # The checkpoint that predicts.
_OF_EVERY_RECORD = {"format_version", "experiment", "code"}


def main_process_only[**Arguments](write: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """For a function that writes to a run folder. On other hosts it does nothing."""

    @functools.wraps(write)
    def guarded(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> None:
        if hosts.is_main_process():
            write(*arguments, **keywords)

    return guarded


@dataclasses.dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def finished(self) -> bool:
        return (self.path / "result.json").exists()

    @property
    def complete(self) -> bool:
        """Finished, and not a study's member that may yet be tested."""
        return self.finished and (
            "test" in (result := self.read_result()) or "validation" not in result
        )

    @property
    def divergence(self) -> int | None:
        """The step by which training diverged, if it did."""
        return self.read_json_or_empty("diverged.json").get("step")

    @main_process_only
    def write_divergence(self, step: int | None) -> None:
        if step is None:
            (self.path / "diverged.json").unlink(missing_ok=True)
        else:
            self.write_json("diverged.json", {"step": step})

    @property
    def report_path(self) -> Path:
        return self.path / "report.html"

    @property
    def checkpoints_path(self) -> Path:
        return self.path / "checkpoints"

    @property
    def members_path(self) -> Path:
        return self.path / "runs"

    @property
    def code_path(self) -> Path:
        return self.path / "code"

    def read_record(self) -> Record | None:
        """config.json, or None if the folder has none of ours."""
        try:
            record = self.read_json("config.json")
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
            return None
        if not (isinstance(record, dict) and record.keys() >= _OF_EVERY_RECORD):
            return None
        if record["format_version"] > FORMAT_VERSION:
            raise UserError(f"{self.path} was written by a later release. Upgrade to open it.")
        return migrate(
            record, self.read_json_or_empty("cost.json") if record["format_version"] == 1 else {}
        )

    def require_record(self) -> Record:
        if (record := self.read_record()) is None:
            raise UserError(f"{self.path} is not a run folder: it has no config.json of ours.")
        return record

    def require_finished(self) -> None:
        if not self.finished:
            raise UserError(f"{self.path} is not finished. Repeat its command to continue it.")

    def require_predictor(self) -> Record:
        """The record of a run that has ended with something to predict by."""
        kind = (record := self.require_record())["experiment"]
        if kind == "study":
            raise UserError(f"{self.path} is a study. Give one of the runs in {self.members_path}.")
        if kind not in ("knn", "train"):
            raise UserError(f"{self.path} is a run of {kind}, which has no model to predict with.")
        if self.divergence is not None:
            raise UserError(f"{self.path} diverged, and has no model to use.")
        self.require_finished()
        return record

    def write_record(self, record: Record) -> None:
        self.write_json("config.json", record)

    def read_result(self) -> dict[str, Any]:
        return self.read_json("result.json")

    def write_result(self, result: Mapping[str, Any]) -> None:
        """Marks the run as finished, so it comes last."""
        if (
            hosts.is_main_process()
            and (record := self.read_record())
            and record["format_version"] > 1
        ):
            # Libraries are imported as they are needed, so only now are they all known.
            self.write_record(continuing(record, record | {"versions": versions()}))
        self.write_json("result.json", result)

    def write_predictions(self, rows: Iterable[Sequence[Any]]) -> None:
        self.write_csv("predictions.csv", ("example", "label", "prediction", "probability"), rows)

    def read_json(self, name: str) -> Any:
        return json.loads((self.path / name).read_bytes())

    def read_json_or_empty(self, name: str) -> dict[str, Any]:
        return self.read_json(name) if (self.path / name).exists() else {}

    def write_json(self, name: str, content: Mapping[str, Any]) -> None:
        self.write_text(name, json.dumps(content, indent=2, ensure_ascii=False) + "\n")

    def write_csv(self, name: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        self.write_text(name, as_csv([header, *rows]))

    @main_process_only
    def write_text(self, name: str, text: str) -> None:
        with atomic_write(self.path / name) as file:
            file.write(text.encode(errors="backslashreplace"))  # File names need not be Unicode.
