"""A comparison as a table: for a terminal, CSV, Markdown and LaTeX."""

import re
import unicodedata
from typing import Any, NamedTuple

from pylatexenc.latexencode import unicode_to_latex
from rich.cells import cell_len

from research.reports.comparison import Comparison, Variant
from research.reports.scores import Score
from research.reports.statistics import CONFIDENCE, Estimate
from research.runs.folder import as_csv

_SPLITS = ("validation", "test")


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    text_columns: range  # The rest hold numbers.
    winner: int | None  # Its row.
    notes: list[str]


def tabulate(comparison: Comparison) -> Table:
    score, ranked, keys = comparison.score, comparison.ranked, _keys(comparison)
    short = [key.rpartition(".")[2] for key in keys]
    columns = {
        "Rank": [str(_rank(comparison, ranked, n) or "") for n in range(len(ranked))],
        **{
            (name if short.count(name) == 1 else key): [v.columns.get(key, "") for v in ranked]
            for key, name in zip(keys, short, strict=True)
        },
        "Runs": [_count(variant) for variant in ranked],
    }
    repeated = any(len(variant.runs) > 1 for variant in ranked)
    notes = ["Mean ± standard deviation over runs." if repeated else "One run each, so no spread."]
    for split in _SPLITS:
        if any(means := [_mean(variant, split, comparison) for variant in ranked]):
            columns[score.heading(split.title())] = means
        if any(found := [comparison.difference(variant, split) for variant in ranked]):
            columns[f"{split.title()} difference"] = [
                "baseline"
                if variant is comparison.baseline
                else _difference(difference, variant, score)
                for variant, difference in zip(ranked, found, strict=True)
            ]
            notes[1:] = repeated * [
                f"Differences from the baseline are paired by seed, with a {CONFIDENCE:.0%} "
                "t-interval over the pairs."
            ]
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    winner = ranked.index(comparison.winner) if comparison.winner else None
    notes += _sizes(comparison) + comparison.notes()
    return Table(list(columns), rows, range(1, 1 + len(keys)), winner, notes)


def _sizes(comparison: Comparison) -> list[str]:
    parts = [
        f"{' to '.join(f'{end:,}' for end in sorted({min(sizes), max(sizes)}))} {split}"
        for split in _SPLITS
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
    rows = [line(row, number == table.winner) for number, row in enumerate(table.rows)]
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
    rows = [line(row, number == table.winner) for number, row in enumerate(table.rows)]
    body = [r"\hline", line(table.header), r"\hline", *rows, r"\hline"]
    notes = [f"% {_latex(note)}" for note in table.notes]
    return "\n".join([*notes, rf"\begin{{tabular}}{{{layout}}}", *body, r"\end{tabular}"]) + "\n"


def for_csv(comparison: Comparison) -> str:
    """Unrounded, with accuracies from 0 to 1."""
    keys, ranked = _keys(comparison), comparison.ranked
    parts = ("mean", "std", "runs", "difference", "difference_low", "difference_high", "pairs")
    header = ["rank", *keys, "score", "runs", "diverged", "unfinished"]
    rows: list[list[Any]] = [header + [f"{split}_{part}" for split in _SPLITS for part in parts]]
    for number, variant in enumerate(ranked):
        row: list[Any] = [
            _rank(comparison, ranked, number),
            *(variant.columns.get(key) for key in keys),
        ]
        row += [comparison.metric, len(variant.runs), variant.diverged, variant.pending]
        for split in _SPLITS:
            row += variant.estimate(split, comparison.metric) or [None] * 3
            found = comparison.difference(variant, split)
            row += (
                [found.mean, *(found.interval or [None] * 2), found.runs] if found else [None] * 4
            )
        rows.append(row)
    return as_csv(rows)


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


def _rank(comparison: Comparison, ranked: list[Variant], number: int) -> int | None:
    return number + 1 if comparison.is_whole(ranked[number]) else None


def _count(variant: Variant) -> str:
    missing = {"diverged": variant.diverged, "unfinished": variant.pending}
    if not any(missing.values()):
        return str(len(variant.runs))
    why = ", ".join(f"{count} {word}" for word, count in missing.items() if count)
    return f"{len(variant.runs) - sum(missing.values())} of {len(variant.runs)} ({why})"


def _mean(variant: Variant, split: str, comparison: Comparison) -> str:
    if (found := variant.estimate(split, comparison.metric)) is None:
        return ""
    text, ended = comparison.score.text, sum(bool(run.result) for run in variant.runs)
    spread = "" if found.std is None else f" ± {text(found.std)}"
    return text(found.mean) + spread + f" (n={found.runs})" * (found.runs < ended)


def _difference(found: Estimate | None, variant: Variant, score: Score) -> str:
    if found is None:
        return ""
    interval = (
        ""
        if found.interval is None
        else " [{}, {}]".format(*(score.text(end, "+") for end in found.interval))
    )
    return (
        score.text(found.mean, "+")
        + interval
        + f" (n={found.runs})" * (found.runs < len(variant.runs))
    )
