"""Writing CSV whose cells stay text when a spreadsheet opens it."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any


def as_csv(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(escape_formula, row) for row in rows)
    return text.getvalue()


def escape_formula(cell: Any) -> Any:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    is_formula = isinstance(cell, str) and re.match(r"'*[=+\-@\t\r]", cell)
    return f"'{cell}" if is_formula and not re.fullmatch(r"[-+]\d+(\.\d+)?", cell) else cell
