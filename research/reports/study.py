"""Publishing a comparison: its tables, its figures and its page."""

import importlib
import os
from urllib.parse import quote

from research.base.csv_text import as_csv
from research.reports import paper, study_figures, tables
from research.reports.comparison import Comparison, Run
from research.reports.page import render
from research.reports.pictures import data_uri
from research.runs import arrays, study_files
from research.runs.folder import RunFolder

_FILES = {"csv": "table.csv", "markdown": "table.md", "latex": "table.tex"}
_PIXELS_AN_INCH = 138  # On the page, so that a figure's type is the size of the text's.


def write_study_report(comparison: Comparison, folder: RunFolder) -> None:
    study_files.drop_figures(folder)
    with paper.style():
        lesson = [_shown(panel, folder) for panel in _lesson_panels(comparison, folder)]
        usual = [_shown(panel, folder) for panel in study_figures.panels(comparison)]
    for kind, name in _FILES.items():
        study_files.write_output(folder, name, tables.FORMATS[kind](comparison))
    record = folder.require_record()
    runs = [
        (v.label, run, _describe(run, v.shows_test, comparison, folder))
        for v in comparison.ranked
        for run in v.runs
    ]
    page = render(
        "study.html",
        record,
        comparison=comparison,
        table=tables.tabulate(comparison),
        panels=lesson + usual,
        runs=runs,
    )
    folder.write_text(folder.report_path.name, page)


def _lesson_panels(comparison: Comparison, folder: RunFolder) -> list[paper.Panel]:
    """A lesson is drawn once every run has ended."""
    if comparison.lesson is None or not comparison.winners or not arrays.has_artifacts(folder):
        return []
    module = importlib.import_module(f"research.reports.analyses.{comparison.lesson}")
    return list(module.panels(comparison, arrays.read_artifacts(folder)))


def _shown(panel: paper.Panel, folder: RunFolder) -> dict[str, object]:
    files = {kind: paper.save(panel.figure, kind) for kind in ("svg", "pdf")}
    for kind, content in files.items():
        study_files.write_output(folder, f"figures/{panel.name}.{kind}", content)
    if panel.table:
        study_files.write_output(folder, f"figures/{panel.name}.csv", as_csv(panel.table))
    width = round(panel.figure.get_figwidth() * _PIXELS_AN_INCH)
    return panel._asdict() | {"image": data_uri(files["svg"], "image/svg+xml"), "width": width}


def _describe(
    run: Run, shows_test: bool, comparison: Comparison, folder: RunFolder
) -> dict[str, str]:
    path = os.path.relpath(run.folder.path, folder.path)
    described = {
        "path": path,
        "link": quote(os.fsencode(f"{path}/report.html")) * run.folder.report_path.exists(),
    }
    for split in ("validation", "test"):
        value = run.score(split, comparison.metric) if shows_test or split != "test" else None
        described[split] = "" if value is None else comparison.score.with_unit(value)
    if not run.result:
        described["validation"] = (
            "unfinished" if run.is_pending else f"diverged by step {run.divergence:,}"
        )
    return described
