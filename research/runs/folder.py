"""The files in a run folder."""

import csv
import dataclasses
import functools
import io
import json
import re
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from research.base import hosts
from research.base.errors import UserError
from research.base.intervals import Sample
from research.base.paths import atomic_write
from research.runs.migrations import migrate
from research.runs.record import FORMAT_VERSION, Record, continuing, versions
from research.runs.scores import Samples

BEST = "best"  # The checkpoint that predicts.
_OF_EVERY_RECORD = {"format_version", "experiment", "code"}
_SAMPLE_COLUMNS = ("metrics", "values", "influences", "sizes")


def leader_only[**Arguments](write: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """For a function that writes to a run folder. On other hosts it does nothing."""

    @functools.wraps(write)
    def guarded(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> None:
        if hosts.leads():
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
        return self._read_optional("diverged.json").get("step")

    @leader_only
    def write_divergence(self, step: int | None) -> None:
        if step is None:
            (self.path / "diverged.json").unlink(missing_ok=True)
        else:
            self._write_json("diverged.json", {"step": step})

    @property
    def report_path(self) -> Path:
        return self.path / "report.html"

    @property
    def findings_path(self) -> Path:
        return self.path / "findings.csv"

    @property
    def checkpoints_path(self) -> Path:
        return self.path / "checkpoints"

    @property
    def members_path(self) -> Path:
        return self.path / "runs"

    @property
    def has_exhibits(self) -> bool:
        return (self.path / "exhibits.npz").exists()

    @property
    def code_path(self) -> Path:
        return self.path / "code"

    def read_record(self) -> Record | None:
        """config.json, or None if the folder has none of ours."""
        try:
            record = self._read_json("config.json")
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
            return None
        if not (isinstance(record, dict) and record.keys() >= _OF_EVERY_RECORD):
            return None
        if record["format_version"] > FORMAT_VERSION:
            raise UserError(f"{self.path} was written by a later release. Upgrade to open it.")
        return migrate(
            record, self._read_optional("cost.json") if record["format_version"] == 1 else {}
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
            raise UserError(f"{self.path} is a run of {kind}, which predicts nothing.")
        if self.divergence is not None:
            raise UserError(f"{self.path} diverged, and has no model to use.")
        self.require_finished()
        return record

    def copy_model(self, to: "RunFolder") -> None:
        """All that loading this run's model reads."""
        steps = [entry.name for entry in self.checkpoints_path.glob("[0-9]*")]
        shutil.copytree(
            self.checkpoints_path,
            to.checkpoints_path,
            ignore=lambda at, _: steps if Path(at) == self.checkpoints_path else (),
            dirs_exist_ok=True,
        )
        if self.code_path.exists():
            shutil.copytree(self.code_path, to.code_path, dirs_exist_ok=True)
        to.write_record(self.require_record())
        to._write_json("result.json", self.read_result())

    def write_record(self, record: Record) -> None:
        self._write_json("config.json", record)

    def read_result(self) -> dict[str, Any]:
        return self._read_json("result.json")

    def write_result(self, result: Mapping[str, Any]) -> None:
        """Marks the run as finished, so it comes last."""
        if hosts.leads() and (record := self.read_record()) and record["format_version"] > 1:
            # Libraries are imported as they are needed, so only now are they all known.
            self.write_record(continuing(record, record | {"versions": versions()}))
        self._write_json("result.json", result)

    def write_cost(self, cost: Mapping[str, Any]) -> None:
        """What depends on the machine, kept apart so that result.json can be compared."""
        self._write_json("cost.json", cost)

    def read_cost(self) -> dict[str, Any]:
        return self._read_json("cost.json")

    def read_metrics(self) -> list[dict[str, Any]]:
        return [
            json.loads(line) for line in (self.path / "metrics.jsonl").read_bytes().splitlines()
        ]

    def write_metrics(self, lines: Iterable[Mapping[str, Any]]) -> None:
        self._write("metrics.jsonl", "".join(json.dumps(line) + "\n" for line in lines))

    @leader_only
    def append_metrics(self, line: Mapping[str, Any]) -> None:
        with (self.path / "metrics.jsonl").open("a") as file:
            file.write(json.dumps(line) + "\n")

    @leader_only
    def write_test_metrics(self, line: Mapping[str, Any]) -> None:
        """As the last line, in place of any that an interrupted test left."""
        self.write_metrics([*(old for old in self.read_metrics() if old["split"] != "test"), line])

    def read_array(self, name: str) -> np.ndarray:
        """Mapped, not loaded. Format 1 has no checksums."""
        path = self.checkpoints_path / f"{name}.npy"
        try:
            array = np.load(path, mmap_mode="r")
            if self.require_record()["format_version"] > 1:
                expected = path.with_suffix(".checksum").read_text()
                if xxhash.xxh3_128_hexdigest(array.reshape(-1).view(np.uint8).data) != expected:
                    raise ValueError("its checksum is wrong")
        except (ValueError, EOFError) as error:
            raise UserError(f"{name}.npy in {self.checkpoints_path} is damaged: {error}.") from None
        return array

    @leader_only
    def write_array(self, name: str, count: int, batches: Iterable[np.ndarray]) -> None:
        """Of `count` rows in all, which need not fit in memory."""
        self.checkpoints_path.mkdir(exist_ok=True)
        checksum = xxhash.xxh3_128()
        with atomic_write(self.checkpoints_path / f"{name}.npy") as file:
            for batch in map(np.ascontiguousarray, batches):
                if file.tell() == 0:
                    header = np.lib.format.header_data_from_array_1_0(batch)
                    np.lib.format.write_array_header_1_0(
                        file, header | {"shape": (count, *batch.shape[1:])}
                    )
                file.write(content := batch.reshape(-1).view(np.uint8).data)
                checksum.update(content)
        self._write(f"checkpoints/{name}.checksum", checksum.hexdigest())

    def read_samples(self, split: str) -> Samples:
        """Each score with the examples' influences on it. Format 1 has none."""
        if not (path := self.path / "influences" / f"{split}.npz").exists():
            return {}
        with np.load(path) as saved:
            clusters, columns = saved["clusters"], (saved[key] for key in _SAMPLE_COLUMNS)
            return {
                str(name): Sample(float(value), clusters, influences.astype(float), float(size))
                for name, value, influences, size in zip(*columns, strict=True)
            }

    @leader_only
    def write_samples(self, split: str, samples: Samples) -> None:
        values, clusters, influences, sizes, _ = zip(*samples.values(), strict=True)
        columns = list(samples), values, np.array(influences, np.float32), sizes
        (self.path / "influences").mkdir(exist_ok=True)
        with atomic_write(self.path / "influences" / f"{split}.npz") as file:
            np.savez(file, clusters=clusters[0], **dict(zip(_SAMPLE_COLUMNS, columns, strict=True)))  # type: ignore[arg-type]

    def read_lots(self) -> list[dict[str, Any]]:
        return self._read_json("checkpoints/seen.json")["lots"]

    def write_lots(self, lots: Sequence[Mapping[str, Any]]) -> None:
        self._write_json("checkpoints/seen.json", {"lots": lots})

    def link(self, name: str, same_as: "RunFolder") -> bool:
        """Shares a file of another run's checkpoints, if it can. Either run can still be moved."""
        self.checkpoints_path.mkdir(exist_ok=True)
        try:
            (self.checkpoints_path / name).hardlink_to(same_as.checkpoints_path / name)
        except OSError:
            return False
        return True

    def read_measurements(self) -> dict[str, Any]:
        """What a study's lesson has measured of this run."""
        return self._read_optional("measurements.json")

    def write_measurements(self, measurements: Mapping[str, Any]) -> None:
        self._write("measurements.json", json.dumps(measurements))

    def read_members(self) -> dict[str, Any]:
        """study.json, or nothing before it is written."""
        return self._read_optional("study.json")

    def write_members(self, study: Mapping[str, Any]) -> None:
        self._write_json("study.json", study)

    def write_publication(self, name: str, content: str | bytes) -> None:
        """A table or a figure of a comparison."""
        (self.path / name).parent.mkdir(exist_ok=True)
        with atomic_write(self.path / name, durable=False) as file:
            file.write(
                content if isinstance(content, bytes) else content.encode(errors="backslashreplace")
            )

    def drop_figures(self) -> None:
        for path in self.path.glob("figures/*"):
            if path.suffix in (".pdf", ".svg", ".csv"):
                path.unlink()

    def read_exhibits(self) -> dict[str, np.ndarray]:
        with np.load(self.path / "exhibits.npz") as archive:
            return dict(archive)

    @leader_only
    def write_exhibits(self, arrays: Mapping[str, Any]) -> None:
        """The arrays that the report draws, so that it needs no data set."""
        with atomic_write(self.path / "exhibits.npz") as file:
            np.savez_compressed(file, **arrays)

    def write_predictions(self, rows: Iterable[Sequence[Any]]) -> None:
        self._write_csv("predictions.csv", ("example", "label", "prediction", "probability"), rows)

    def write_findings(self, rows: Iterable[Sequence[str | int]]) -> None:
        header = "kind", "finding", "example", "split", "label", "detail"
        self._write_csv(self.findings_path.name, header, rows)

    def write_report(self, html: str) -> None:
        self._write(self.report_path.name, html)

    def _read_json(self, name: str) -> Any:
        return json.loads((self.path / name).read_bytes())

    def _read_optional(self, name: str) -> dict[str, Any]:
        return self._read_json(name) if (self.path / name).exists() else {}

    def _write_json(self, name: str, content: Mapping[str, Any]) -> None:
        self._write(name, json.dumps(content, indent=2, ensure_ascii=False) + "\n")

    def _write_csv(self, name: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        self._write(name, as_csv([header, *rows]))

    @leader_only
    def _write(self, name: str, text: str) -> None:
        with atomic_write(self.path / name) as file:
            file.write(text.encode(errors="backslashreplace"))  # File names need not be Unicode.


def as_csv(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(inert, row) for row in rows)
    return text.getvalue()


def inert(cell: Any) -> Any:
    """An apostrophe before text that a spreadsheet would run as a formula."""
    is_formula = isinstance(cell, str) and re.match(r"'*[=+\-@\t\r]", cell)
    return f"'{cell}" if is_formula and not re.fullmatch(r"[-+]\d+(\.\d+)?", cell) else cell
