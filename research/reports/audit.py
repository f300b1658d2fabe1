"""The page and the terminal summary of an audit."""

import collections
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from research.base.errors import listing
from research.reports.page import render
from research.runs import arrays
from research.runs.folder import RunFolder

# Each kind of finding: its title, and what it means.
_KINDS = {
    "unreadable": (
        "Unreadable",
        "An experiment refuses to start until these are repaired or removed.",
    ),
    "leak": ("Leaks", "The same example is in two splits, which flatters the later split's score."),
    "near-leak": ("Near leaks", "Nearly the same example is in two splits."),
    "group-leak": ("Divided groups", "One group has examples in two splits."),
    "duplicate": ("Duplicates", "The same example is in one split more than once."),
    "near-duplicate": ("Near-duplicates", "Nearly the same example is in one split twice."),
    "label": ("Doubtful labels", "The nearest examples agree on another class. Judge each by eye."),
}


def summary(folder: RunFolder) -> str:
    result = folder.read_result()

    def counted(counts: Mapping[str, int]) -> str:
        return listing([f"{name} ({count:,})" for name, count in counts.items()], 10)

    classes = {name: sum(counts) for name, counts in result["classes"].items()}
    census = {
        "Splits": result["splits"],
        "Classes": classes,
        "Sizes": result["sizes"],
        "Modes": result["modes"],
    }
    lines = [(title, counted(counts)) for title, counts in census.items() if counts]
    strips = _strips(arrays.read_artifacts(folder))
    for kind, (title, _) in _KINDS.items():
        text = f"{result['findings'].get(kind, 0):,}"
        if strips[kind]:
            first = strips[kind][0]["cards"][: 1 if kind == "label" else 2]
            text += ", such as " + " and ".join(card["name"] for card in first)
            if kind == "label":
                text += f" (neighbours agree with {result['neighbor_agreement']:.0%} of all labels)"
        lines.append((title, text))
    if result["warning"]:
        lines.append(("Warning", result["warning"]))
    lines += [
        ("Every finding", str(folder.path / "findings.csv")),
        ("Report", str(folder.report_path)),
    ]
    return "\n".join(f"{title:17}{text}" for title, text in lines)


def write_report(folder: RunFolder, result: Mapping[str, Any]) -> None:
    record, strips = folder.require_record(), _strips(arrays.read_artifacts(folder))
    folder.write_text(
        folder.report_path.name,
        render("audit.html", record, result=result, kinds=_KINDS, strips=strips),
    )


def _strips(artifacts: Mapping[str, np.ndarray]) -> dict[str, list[dict[str, Any]]]:
    """The rows of pictures for each kind."""
    images = iter(artifacts["images"])
    cards = (
        {
            "name": name,
            "split": split,
            "label": label,
            "image": next(images, None) if pictured else None,
        }
        for (name, split, label), pictured in zip(
            artifacts["examples"].tolist(), artifacts["pictured"], strict=True
        )
    )
    strips = collections.defaultdict(list)
    for kind, detail, length in zip(
        *(artifacts[n].tolist() for n in ("kinds", "details", "lengths")), strict=True
    ):
        strips[kind].append({"detail": detail, "cards": list(itertools.islice(cards, length))})
    return strips
