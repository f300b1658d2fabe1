"""The analyses of the shipped studies: what they measure besides their scores.

A study names its analysis in `Study.lesson`. `reports/analyses/` draws the results.

Each module has `measure(config, shared, folder)`, which gives JSON for one run. It may also
have `check(config, data)` and `check_together(records)`, which refuse what it cannot measure, and
`artifacts(shared)`, which gives arrays for the whole study.
"""

import importlib
from typing import Any

from research.base.errors import UserError
from research.runs import study_files
from research.runs.code_hash import hash_code
from research.runs.folder import RunFolder

ANALYSES = (
    "initializers",
    "regularization",
    "linear_vs_logistic",
    "knn_boundaries",
    "pixel_distance",
    "robustness",
    "cost",
    "architectures",
    "collapse",
    "scaling",
)


def load(lesson: str) -> Any:
    return importlib.import_module(f"{__name__}.{lesson}")


def check(lesson: str, config: Any, data: Any) -> None:
    module = load(lesson)
    if config.features and not getattr(module, "TAKES_FEATURES", False):
        raise UserError(f"The {lesson} study measures on pixels. Unset features.")
    if hasattr(module, "check"):
        module.check(config, data)


def check_together(lesson: str, records: Any) -> None:
    if hasattr(module := load(lesson), "check_together"):
        module.check_together(records)


def artifacts(lesson: str, shared: Any) -> dict[str, Any]:
    return module.artifacts(shared) if hasattr(module := load(lesson), "artifacts") else {}


def is_measured(lesson: str | None, folder: RunFolder) -> bool:
    return lesson is None or study_files.read_measurements(folder).get("code") == _code(lesson)


def measure(lesson: Any, config: Any, shared: Any, folder: RunFolder) -> None:
    module = load(lesson)
    measurable = folder.finished or getattr(module, "MEASURES_DIVERGED", False)
    values = module.measure(config, shared, folder) if measurable else {}
    study_files.write_measurements(folder, {"code": _code(lesson), **values})


def _code(lesson: str) -> dict[str, str]:
    return hash_code([f"experiments.analyses.{lesson}"])
