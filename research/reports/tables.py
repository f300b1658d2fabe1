"""A comparison as a table: for a terminal, CSV, Markdown and LaTeX."""

import re
import unicodedata
from typing import Any, NamedTuple

from pylatexenc.latexencode import unicode_to_latex
from rich.cells import cell_len

from research.base.csv_text import as_csv
from research.base.intervals import CONFIDENCE
from research.reports.comparison import Comparison, Estimate, Variant
from research.runs.scores import CLEAN_TEST, METRICS, MetricInfo

_TITLES = {"validation": "Validation", "test": "Test", CLEAN_TEST: "Clean test"}
_PARTS = ("mean", "std", "runs", "difference", "difference_low", "difference_high", "pairs")


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    text_columns: range  # The rest hold numbers.
    winners: list[int]  # Their rows.
    notes: list[str]


def tabulate(comparison: Comparison) -> Table:
    ranked, ranks, keys = comparison.ranked, comparison.ranks, _keys(comparison)
    short = [key.rpartition(".")[2] for key in keys]
    columns = {
        "Rank": [str(ranks.get(variant, "")) for variant in ranked],
        **{
            (name if short.count(name) == 1 else key): [v.columns.get(key, "") for v in ranked]
            for key, name in zip(keys, short, strict=True)
        },
        "Runs": [_count(variant) for variant in ranked],
    }
    for split in comparison.splits:
        for metric in _metrics_shown(comparison, split):
            if any(means := [_mean(variant, split, metric) for variant in ranked]):
                columns[METRICS[metric].heading(_TITLES[split])] = means
            if metric == comparison.metric and (cells := _differences(comparison, split)):
                columns[f"{_TITLES[split]} difference"] = cells
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    winners = [ranked.index(winner) for winner in comparison.winners]
    notes = _method(comparison, columns) + _sizes(comparison) + comparison.notes()
    return Table(list(columns), rows, range(1, 1 + len(keys)), winners, notes)


def _differences(comparison: Comparison, split: str) -> list[str]:
    """A cell for each variant, or none if no variant can be paired with its baseline."""
    differences = [comparison.difference(variant, split) for variant in comparison.ranked]
    if not any(differences):
        return []
    return [
        "baseline"
        if variant is comparison.baseline_of(variant)
        else _difference(difference, variant, comparison.score)
        for variant, difference in zip(comparison.ranked, differences, strict=True)
    ]


def _metrics_shown(comparison: Comparison, split: str) -> list[str]:
    """With imbalanced classes, balanced accuracy stands beside accuracy."""
    runs = [
        run for variant in comparison.variants for run in variant.scores(split, comparison.metric)
    ]
    all_have_it = all("balanced_accuracy" in run.result[split] for run in runs)
    beside = comparison.metric == "accuracy" and comparison.majority_rates and all_have_it
    return [comparison.metric, "balanced_accuracy"] if beside else [comparison.metric]


def _method(comparison: Comparison, columns: dict[str, list[str]]) -> list[str]:
    """How to read the spreads and the intervals."""
    runs = [run for variant in comparison.variants for run in variant.runs if run.result]
    repeated = any(len(variant.runs) > 1 for variant in comparison.variants)
    notes = ["Mean ± standard deviation over runs." if repeated else "One run each, so no spread."]
    if any(heading.endswith("difference") for heading in columns):
        notes.append("Differences from the baseline are paired by seed and by example.")
    numbers = [
        cell for cells in list(columns.values())[2 + len(_keys(comparison)) :] for cell in cells
    ]
    if any("[" in cell for cell in numbers):
        covered = "the finite evaluation set" + (" and the seeds" if repeated else "")
        notes.append(f"Brackets are {CONFIDENCE:.0%} intervals, which cover {covered}.")
        if any(run.record["format_version"] == 1 for run in runs):
            notes.append(
                "Runs of format 1 kept no scores by example: their intervals cover only seeds."
            )
    if rates := comparison.majority_rates:
        notes.append(
            f"The classes are imbalanced: the majority class is {max(rates):.1%} of the examples."
        )
    return notes


def _sizes(comparison: Comparison) -> list[str]:
    def span(sizes: set[int]) -> str:
        return " to ".join(f"{end:,}" for end in sorted({min(sizes), max(sizes)}))

    parts = [
        f"{span(sizes)} {_TITLES[split].lower()}"
        for split in comparison.splits
        if (sizes := comparison.sizes(split))
    ]
    return [f"Each score is on {' or '.join(parts)} examples."] if parts else []


def for_terminal(comparison: Comparison) -> str:
    table = tabulate(comparison)
    rows = [[" ".join(cell.split()) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(number: int, cell: str) -> str:
        space = " " * (widths[number] - cell_len(cell))
        return cell + space if number in table.text_columns else space + cell

    lines = ["  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in rows]
    return "\n".join([*lines, "", *table.notes]) + "\n"


def for_markdown(comparison: Comparison) -> str:
    table = tabulate(comparison)

    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$#!])", r"\\\1", " ".join(text.split()))

    def line(cells: list[str], bold: bool = False) -> str:
        return f"| {' | '.join(f'**{c}**' if bold and c else c for c in map(escaped, cells))} |"

    rule = [":---" if n in table.text_columns else "---:" for n in range(len(table.header))]
    rows = [line(row, number in table.winners) for number, row in enumerate(table.rows)]
    return "\n".join([line(table.header), line(rule), *rows, "", *map(escaped, table.notes)]) + "\n"


def for_latex(comparison: Comparison) -> str:
    """A `tabular` that needs no package. Characters that pdfLaTeX lacks are given by number."""
    table = tabulate(comparison)

    def line(cells: list[str], bold: bool = False) -> str:
        signed = [
            _latex(cell)
            if n in table.text_columns
            else re.sub(r"(?<![\w-])-(?=\d)", "$-$", _latex(cell))
            for n, cell in enumerate(cells)
        ]
        return (
            " & ".join(rf"\textbf{{{cell}}}" if bold and cell else cell for cell in signed) + r" \\"
        )

    layout = "".join("l" if n in table.text_columns else "r" for n in range(len(table.header)))
    rows = [line(row, number in table.winners) for number, row in enumerate(table.rows)]
    body = [r"\hline", line(table.header), r"\hline", *rows, r"\hline"]
    notes = [f"% {_latex(note)}" for note in table.notes]
    return "\n".join([*notes, rf"\begin{{tabular}}{{{layout}}}", *body, r"\end{tabular}"]) + "\n"


def for_csv(comparison: Comparison) -> str:
    """Unrounded, with accuracies from 0 to 1."""
    keys, ranks, rows = _keys(comparison), comparison.ranks, []
    for variant in comparison.ranked:
        row: list[tuple[str, Any]] = [("rank", ranks.get(variant))]
        row += [(key, variant.columns.get(key)) for key in keys]
        row += [("score", comparison.metric), ("runs", len(variant.runs))]
        row += [("diverged", variant.diverged), ("unfinished", variant.pending)]
        for split in comparison.splits:
            own, found = (
                variant.estimate(split, comparison.metric),
                comparison.difference(variant, split),
            )
            values: list[Any] = [*own[:3]] if own else [None] * 3
            values += (
                [found.mean, *(found.interval or [None] * 2), found.runs] if found else [None] * 4
            )
            row += zip((f"{split}_{part}" for part in _PARTS), values, strict=True)
        for split in comparison.splits:
            low, high = variant.interval(split, comparison.metric) or (None, None)
            row += [(f"{split}_low", low), (f"{split}_high", high)]
            for metric in _metrics_shown(comparison, split)[1:]:
                own = variant.estimate(split, metric)
                row.append((f"{split}_{metric}", own and own.mean))
        rows.append(row)
    return as_csv([[name for name, _ in rows[0]], *([value for _, value in row] for row in rows)])


FORMATS = {"text": for_terminal, "csv": for_csv, "markdown": for_markdown, "latex": for_latex}


def _latex(text: str) -> str:
    def plain(character: str) -> str:
        """Without T1 encoding, LaTeX has ASCII, the common accents and a few signs."""
        known = ord(character) < 128 or character in "±²ßæÆøØœŒłŁ" or _has_simple_accent(character)
        return character if known and character.isprintable() else f"[U+{ord(character):04X}]"

    return unicode_to_latex("".join(map(plain, " ".join(text.split()))), unknown_char_warning=False)


def _has_simple_accent(character: str) -> bool:
    letter, *marks = list(unicodedata.normalize("NFD", character))
    return (
        letter.isascii()
        and letter.isalpha()
        and len(marks) == 1
        and marks[0] in "\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327"
    )


def _keys(comparison: Comparison) -> list[str]:
    return list({key: None for variant in comparison.variants for key in variant.columns})


def _count(variant: Variant) -> str:
    missing = {"diverged": variant.diverged, "unfinished": variant.pending}
    if not any(missing.values()):
        return str(len(variant.runs))
    why = ", ".join(f"{count} {word}" for word, count in missing.items() if count)
    return f"{len(variant.runs) - sum(missing.values())} of {len(variant.runs)} ({why})"


def _mean(variant: Variant, split: str, metric: str) -> str:
    """Test scores come with intervals. Validation scores serve only to rank."""
    if (found := variant.estimate(split, metric)) is None:
        return ""
    score, ended = METRICS[metric], sum(bool(run.result) for run in variant.runs)
    parts = [score.text(found.mean), "" if found.std is None else f"± {score.text(found.std)}"]
    if split != "validation":
        parts.append(score.interval_text(variant.interval(split, metric)))
    if found.runs < ended:
        parts.append(f"(n={found.runs})")
    return " ".join(filter(None, parts))


def _difference(found: Estimate | None, variant: Variant, score: MetricInfo) -> str:
    if found is None:
        return ""
    parts = [score.text(found.mean, "+"), score.interval_text(found.interval, "+")]
    if found.runs < len(variant.runs):
        parts.append(f"(n={found.runs})")
    return " ".join(filter(None, parts))
