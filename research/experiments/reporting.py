"""Drawing again what finished runs saved: one run, one study, or a comparison of several."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from research.base import log, remote
from research.base.errors import UserError, listing
from research.reports import runs
from research.reports.gathering import read_folders, read_study
from research.reports.study import write_study_report
from research.reports.tables import FORMATS
from research.runs.folder import RunFolder
from research.runs.record import make_record
from research.runs.workdir import Workdir, folder_name


class Choices(NamedTuple):
    format: str = "text"
    metric: str | None = None
    baseline: str | None = None
    any_code: bool = False
    workdir: str | None = None


def report(folders: Sequence[RunFolder], choices: Choices) -> tuple[str, Path | None]:
    """What to print, and the page if that does not name it."""
    folders = _with_scores(folders)
    kinds = [folder.require_record()["experiment"] for folder in folders]
    first, rules = folders[0], (choices.metric, choices.baseline, choices.any_code)
    if kinds != ["study"] and len(folders) == 1 and choices == Choices():
        return _one_run(first, kinds[0]), None
    comparison = read_study(first, *rules) if kinds == ["study"] else read_folders(folders, *rules)
    output = first
    if kinds != ["study"] or choices.workdir is not None:
        name = folder_name("comparison", sorted(str(folder.path.resolve()) for folder in folders))
        record = make_record("comparison", {}, {"class_names": [], "fingerprint": {}}, ())
        output = Workdir(name, choices.workdir or str(Path("runs", name))).join(record)
    write_study_report(comparison, output)
    remote.push(output.path)
    return FORMATS[choices.format](comparison), output.report_path


def _with_scores(folders: Sequence[RunFolder]) -> Sequence[RunFolder]:
    """`runs/*` names audits and earlier comparisons too."""
    others = [f for f in folders if f.require_record()["experiment"] in ("audit", "comparison")]
    if not others or len(others) == len(folders):
        return folders
    log.warning(f"Passed over what has no scores: {listing([folder.path for folder in others])}.")
    return [folder for folder in folders if folder not in others]


def _one_run(folder: RunFolder, kind: str) -> str:
    if kind == "comparison":
        raise UserError(f"{folder.path} is a comparison. Give the folders that it compared.")
    if folder.divergence is not None:
        raise UserError(
            f"{folder.path} diverged by step {folder.divergence:,}. Its metrics.jsonl shows how."
        )
    folder.require_finished()
    runs.write_report(folder, folder.read_result())
    remote.push(folder.path)
    return runs.summary(folder) + "\n"
