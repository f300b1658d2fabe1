"""Error against size, data and compute, with a power law that never saw the largest run."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from research.base.intervals import CONFIDENCE
from research.reports import paper, power_law
from research.reports.comparison import Comparison
from research.reports.paper import COLOURS, MARKERS, PAGE, Panel
from research.reports.power_law import Column, Fit, Law

_TITLES = {"size": "Parameters", "examples": "Training examples", "compute": "Training FLOPs"}
_TERMS = ("E, the floor", "A", "α", "B", "β")
_ENDS = (1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2
_brief = EngFormatter(sep="", places=None)


class _Points(NamedTuple):
    """One for each variant, by rising compute."""

    size: Column
    examples: Column
    compute: Column
    error: Column  # The mean over seeds.


def panels(comparison: Comparison, artifacts: Mapping[str, np.ndarray]) -> Iterator[Panel]:
    score, rows = comparison.score, []
    for variant in filter(comparison.is_whole, comparison.variants):
        mean, own = np.mean(comparison.plotted(variant)), variant.measurements[0]
        error = score.unit - mean if score.higher_is_better else mean
        rows.append([*(own[key] for key in _TITLES), error])
    points = _Points(*np.array(sorted(rows, key=lambda row: row[2::-1]), float).T)
    values = min(len(set(axis[:-1])) for axis in points[:2])
    if len(rows) < len(Law._fields) + 3 or values < 3 or points.error.min() <= 0:
        comparison.remarks.append(
            "No law is fitted: too many runs diverged, or some have no error."
        )
        return
    title = score.heading("Validation").replace("accuracy", "error")
    title = f"1 - {title}" if score.higher_is_better and not score.percent else title
    fit = power_law.fit(points.size[:-1], points.examples[:-1], points.error[:-1])
    yield _law(points, fit, title)
    yield _frontier(points, fit, title)


def _law(points: _Points, fit: Fit, title: str) -> Panel:
    figure, (row,) = paper.new_figure(PAGE, 2.9, 1, 2, sharey=True)
    for axes, along, by in zip(row, ("size", "examples"), ("examples", "size"), strict=True):
        x, groups = getattr(points, along), getattr(points, by)
        smooth = np.geomspace(x.min(), x.max(), 40)
        for number, value in enumerate(np.unique(groups)):
            colour, marker = COLOURS[number % len(COLOURS)], MARKERS[number % len(MARKERS)]
            own, label = groups == value, _brief(float(f"{value:.2g}"))
            axes.plot(x[own], points.error[own], marker, color=colour, label=label)
            at: Any = {along: smooth, by: value}
            _band(axes, smooth, fit.law(**at), [law(**at) for law in fit.resampled], colour)
        axes.plot(x[-1], points.error[-1], "ko", ms=8, fillstyle="none")
        axes.legend(
            title=_TITLES[by],
            ncols=4,
            loc="lower center",
            bbox_to_anchor=(0.5, 1),
            columnspacing=1,
            handletextpad=0,
        )
        axes.set_xlabel(_TITLES[along])
        paper.logarithmic(axes)
    row[0].set_ylabel(title)

    size, examples, _, measured = (column[-1] for column in points)
    predicted = float(fit.law(size, examples))
    misses = (fit.law(points.size, points.examples) / points.error - 1)[:-1]
    terms = zip(_TERMS, fit.law, np.transpose(fit.resampled), strict=True)
    table = [
        ["", "Value", f"{CONFIDENCE:.0%} interval"],
        *([name, f"{value:.3g}", _interval(draws)] for name, value, draws in terms),
        ["The typical miss on the fitted runs", f"{np.sqrt(np.mean(misses**2)):.1%}", ""],
        ["The largest run, predicted", f"{predicted:.4g}", _interval(fit.at(size, examples))],
        ["The largest run, measured", f"{measured:.4g}", ""],
        [
            "The law's error on it",
            f"{predicted - measured:+.3g} ({predicted / measured - 1:+.1%})",
            "",
        ],
    ]
    caption = (
        "The law is E + A / parameters^α + B / examples^β, fitted to the means over seeds of all "
        f"but the largest run that finished, which is ringed: {size:,.0f} parameters on "
        f"{examples:,.0f} examples. Bands and intervals come from resampling the residuals, so "
        "they take the law's form, and these validation examples, for granted."
    )
    return Panel("law", "The scaling law", caption, figure, table=table)


def _frontier(points: _Points, fit: Fit, title: str) -> Panel:
    best, *others = (
        power_law.frontier(law, *points[:3]) for law in (fit.law, *fit.resampled[:100])
    )
    figure, (row,) = paper.new_figure(PAGE, 2.4, 1, 3)
    row[0].plot(points.compute, points.error, "o", color="#999", mew=0)
    unbeaten = points.error == np.minimum.accumulate(points.error)
    for axes, key in zip(row, ("error", "size", "examples"), strict=True):
        _band(axes, best.compute, getattr(best, key), [getattr(o, key) for o in others], COLOURS[0])
        axes.plot(points.compute[unbeaten], getattr(points, key)[unbeaten], "s", color=COLOURS[1])
        axes.set(xlabel=_TITLES["compute"], ylabel=_TITLES.get(key, title))
        paper.logarithmic(axes)
        if key != "error":
            paper.logarithmic(axes, "y")
    table = [[_TITLES["compute"], _TITLES["size"], _TITLES["examples"], title]]
    for *counts, error in np.transpose(best)[np.linspace(0, len(best.compute) - 1, 5).astype(int)]:
        table.append([*(_brief(float(f"{count:.2g}")) for count in counts), f"{error:.3g}"])
    caption = (
        "The line is the least error that the law allows for a budget, and the model and data that "
        "give it, within the ranges that were run. Squares are the runs that no cheaper one beats. "
        "Training counts as three forward passes."
    )
    return Panel("frontier", "The compute-optimal frontier", caption, figure, table=table)


def _band(axes: Axes, x: Column, y: Column, others: list[Column], colour: str) -> None:
    axes.plot(x, y, color=colour, lw=0.9)
    axes.fill_between(x, *np.quantile(others, _ENDS, axis=0), color=colour, alpha=0.18, lw=0)


def _interval(draws: np.ndarray) -> str:
    return "{:.3g} to {:.3g}".format(*np.quantile(draws, _ENDS).round(9))
