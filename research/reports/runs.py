"""The page and the summary of any single run."""

import importlib
from collections.abc import Mapping
from typing import Any

from research.runs.folder import RunFolder

_MODULES = {"knn": "knn", "train": "training", "audit": "audit"}


def write_report(folder: RunFolder, result: Mapping[str, Any]) -> None:
    _reporter(folder).write_report(folder, result)


def summary(folder: RunFolder) -> str:
    return _reporter(folder).summary(folder)


def _reporter(folder: RunFolder) -> Any:
    """Imported on demand, since a study may never draw one of these pages."""
    record = folder.require_record()
    return importlib.import_module(f"research.reports.{_MODULES[record['experiment']]}")
