"""Figures for a paper: a column or a page wide, in 8-point type, and safe for the colour-blind."""

import contextlib
import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import (
    EngFormatter,
    FuncFormatter,
    LogLocator,
    MaxNLocator,
    NullFormatter,
    NullLocator,
)

from research.base.log import printable
from research.reports.figures import BLUE, GREEN, ORANGE, tidy

COLUMN, PAGE = 3.4, 7.0  # Inches.
# Okabe and Ito's, without its yellow. Markers and dashes repeat what the colours say.
COLOURS = (BLUE, ORANGE, GREEN, "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "os^Dv<P"
_DASHES = ("-", "--", "-.", ":")
_STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "legend.frameon": False,
    "lines.linewidth": 1.1,
    "lines.markersize": 3,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "svg.hashsalt": "",  # The same figure gives the same file.
}


class Panel(NamedTuple):
    name: str  # Of its files.
    title: str
    caption: str
    figure: Figure
    switcher: dict[str, Any] | None = None  # For `templates/switcher.html`, in the figure's place.
    table: list[list[str]] | None = None  # Under the figure, with a header.


@contextlib.contextmanager
def style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def new_figure(
    width: float, height: float, rows: int = 1, columns: int = 1, **options: Any
) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(width, height), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, **options)
    for axes in grid.flat:
        tidy(axes)
    return figure, grid


def save(figure: Figure, kind: str) -> bytes:
    file, undated = io.BytesIO(), {"svg": {"Date": None}, "pdf": {"CreationDate": None}}[kind]
    figure.savefig(file, format=kind, metadata=undated)
    figure.set_layout_engine("none")  # It is laid out now, and that is most of the work.
    return file.getvalue()


def text(words: str, width: int = 30, lines: int = 2) -> str:
    """A user's words, which must not be read as mathematics or push the plot out of the figure."""
    return textwrap.fill(printable(words), width, max_lines=lines, placeholder="…").replace(
        "$", r"\$"
    )


def band(
    axes: Axes, x: Sequence[float], runs: Any, number: int, label: str, **options: Any
) -> None:
    """The mean of the runs at each x, within a band of one standard deviation."""
    means = np.array([np.mean(values) if len(values) else np.nan for values in runs])
    spreads = np.array([np.std(values, ddof=1) if len(values) > 1 else 0 for values in runs])
    colour, marker = COLOURS[number % len(COLOURS)], MARKERS[number % len(MARKERS)]
    usual: dict[str, Any] = {
        "linestyle": _DASHES[number % len(_DASHES)],
        "markevery": max(1, len(x) // 10),
    }
    axes.fill_between(x, means - spreads, means + spreads, color=colour, alpha=0.18, lw=0)
    axes.plot(x, means, color=colour, marker=marker, label=" " + text(label, 48), **usual | options)


def picture(axes: Axes, pixels: np.ndarray) -> None:
    axes.imshow(pixels, cmap="gray", vmin=0, vmax=255, interpolation="none")
    axes.set(xticks=[], yticks=[], frame_on=False)


def legend(figure: Figure, columns: int = 1) -> None:
    """Under the plots, with each label once."""
    handles = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(
        handles.values(),
        handles,
        loc="outside lower center",
        ncols=columns,
        handlelength=2.6,
        columnspacing=1.2,
    )


def logarithmic(axes: Axes, which: str = "x") -> None:
    """An axis of large counts, once all is drawn. It has labels even within one decade."""
    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    low, high = axis.get_view_interval()
    marks = (1,) if high > 100 * low else (1, 2, 5) if high > 12 * low else (1, 1.5, 2, 3, 5, 7)
    axis.set_major_locator(LogLocator(subs=marks) if high > 3 * low else MaxNLocator(5))
    axis.set_major_formatter(EngFormatter(sep=""))
    axis.set_minor_locator(NullLocator())


def ticks_at(axes: Axes, values: Sequence[float]) -> None:
    """Labels the x axis at the values that were tried, on a log scale if they span a wide range."""
    values = sorted(set(values))
    if values[0] > 0 and values[-1] >= 8 * values[0]:
        axes.set_xscale("log")
    elif values[0] == 0 and len(values) > 2 and values[-1] >= 8 * values[1]:
        axes.set_xscale("symlog", linthresh=values[1], linscale=0.6)
    if len(values) <= 7:
        axes.set_xticks(values)
        axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
