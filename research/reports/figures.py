"""Plots, as SVG that a page can hold."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter

from research.reports.pictures import data_uri

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN = "#0072B2", "#D55E00", "#009E73"
_METRIC_COLOURS = {"l1": BLUE, "l2": ORANGE, "cosine": GREEN}
_VOTE_LINES = {"majority": "-", "weighted": "--", "softmax": ":"}


def accuracy_against_k(scores: Sequence[Mapping[str, Any]], chosen: Mapping[str, Any]) -> str:
    """A line for each metric and vote, with bars of one standard deviation over the folds."""
    figure = Figure(figsize=(8.5, 3.8), layout="constrained")
    axes = figure.subplots()
    ks = sorted({score["k"] for score in scores})
    series = list(dict.fromkeys((score["metric"], score["vote"]) for score in scores))
    for number, (metric, vote) in enumerate(series):
        own = sorted(
            (s for s in scores if (s["metric"], s["vote"]) == (metric, vote)), key=lambda s: s["k"]
        )
        # Side by side, so that bars do not hide each other.
        dodge = (ks[-1] / ks[0] + 1) ** (0.006 * (number - (len(series) - 1) / 2))
        x, y = np.array([[s["k"] * dodge, s["accuracy"]] for s in own]).T
        folds = np.array([score["fold_accuracies"] for score in own])
        spread = folds.std(axis=1, ddof=1) if folds.shape[1] > 1 else None
        style: dict[str, Any] = {"color": _METRIC_COLOURS[metric], "linestyle": _VOTE_LINES[vote]}
        label = f"{metric}, {vote}"
        axes.errorbar(x, y, spread, marker="o", markersize=4, elinewidth=0.8, label=label, **style)
        if (metric, vote) == (chosen["metric"], chosen["vote"]):
            best = [score["k"] for score in own].index(chosen["k"])
            axes.plot(x[best], y[best], "ko", markersize=11, fillstyle="none", label="chosen")
    axes.set(xscale="log", xlabel="k (log scale)", ylabel="Validation accuracy")
    axes.set_xlim(ks[0] / 1.2, ks[-1] * 1.2)
    ticks = _spaced(ks)
    axes.set_xticks(ticks, [str(k) for k in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    tidy(axes)
    figure.legend(loc="outside right upper", frameon=False)
    return svg_uri(figure)


def confusion_heatmap(labels: np.ndarray, predictions: np.ndarray, classes: int) -> str:
    """For too many classes to tabulate. Past 200, neighbouring classes share a cell."""
    edges = np.linspace(0, classes, min(classes, 200) + 1).round()
    counts = np.histogram2d(labels, predictions, (edges, edges))[0]
    figure = Figure(figsize=(6.5, 5.5), layout="constrained")
    axes = figure.subplots()
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    extent = (-0.5, classes - 0.5, classes - 0.5, -0.5)
    image = axes.imshow(shares, cmap="Blues", vmin=0, extent=extent, interpolation="none")
    axes.set(xlabel="Predicted class number", ylabel="True class number")
    figure.colorbar(image, label="Share of the true class", format=PercentFormatter(1))
    return svg_uri(figure)


def _spaced(ks: Sequence[int]) -> list[int]:
    """Those that are far enough apart on a log axis to be labelled."""
    kept = [ks[0]]
    for k in ks[1:]:
        if k / kept[-1] > (ks[-1] / ks[0]) ** 0.045:
            kept.append(k)
    return kept


def tidy(axes: Axes) -> None:
    axes.grid(axis="y", color="#e5e5e5")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


def svg_uri(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None})
    return data_uri(file.getvalue(), "image/svg+xml")
