"""Publishing a comparison: its tables, its figures and its page."""

import importlib
import os
from urllib.parse import quote

from research.reports import paper, study_figures, tables
from research.reports.comparison import Comparison, Run
from research.reports.page import render
from research.reports.pictures import data_uri
from research.runs.folder import RunFolder, as_csv

_FILES = {"csv": "table.csv", "markdown": "table.md", "latex": "table.tex"}
_PIXELS_AN_INCH = 138  # On the page, so that a figure's type is the size of the text's.


def publish(comparison: Comparison, folder: RunFolder) -> None:
    folder.drop_figures()
    with paper.style():
        lesson = [_shown(panel, folder) for panel in _lesson_panels(comparison, folder)]
        usual = [_shown(panel, folder) for panel in study_figures.panels(comparison)]
    for kind, name in _FILES.items():
        folder.write_publication(name, tables.FORMATS[kind](comparison))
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
    folder.write_report(page)


def _lesson_panels(comparison: Comparison, folder: RunFolder) -> list[paper.Panel]:
    """A lesson is drawn once every run has ended."""
    if comparison.lesson is None or not comparison.winners or not folder.has_exhibits:
        return []
    module = importlib.import_module(f"research.reports.lessons.{comparison.lesson}")
    return list(module.panels(comparison, folder.read_exhibits()))


def _shown(panel: paper.Panel, folder: RunFolder) -> dict[str, object]:
    files = {kind: paper.save(panel.figure, kind) for kind in ("svg", "pdf")}
    for kind, content in files.items():
        folder.write_publication(f"figures/{panel.name}.{kind}", content)
    if panel.table:
        folder.write_publication(f"figures/{panel.name}.csv", as_csv(panel.table))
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
