"""The plots of a training run."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from research.reports.figures import BLUE, GREEN, ORANGE, svg_uri, tidy

_SPLITS = {
    "train": ("training", BLUE, "-"),
    "validation": ("validation", ORANGE, "o-"),
    "refit": ("with validation data too", GREEN, "--"),
}
_TITLES = {
    "objective": "Objective",
    "residual": "Largest gradient",
    "loss": "Loss",
    "pixel_loss": "Next-pixel loss (nats)",
    "accuracy": "Accuracy",
    "rmse": "RMSE",
    "learning_rate": "Learning rate",
}
_MOST_POINTS = 5000


def learning_curves(lines: Sequence[Mapping[str, Any]], chosen: int) -> str:
    lines = [line for line in lines if line["split"] in _SPLITS]
    keys = [key for key in _TITLES if any(key in line for line in lines)]
    if convex := "objective" in keys:
        keys.remove("loss")
    figure, handles = Figure(figsize=(10, 3.3), layout="constrained"), {}
    for axes, key in zip(figure.subplots(1, len(keys)), keys, strict=True):
        for split, (label, colour, style) in _SPLITS.items():
            points = [
                (line["step"], line[key])
                for line in lines
                if line["split"] == split and key in line
            ]
            if points:
                mark = style if len(points) > 1 else "o"
                (handles[label],) = axes.plot(
                    *zip(*points, strict=True), mark, color=colour, ms=3, lw=1.2
                )
        if not convex:
            handles["tested"] = axes.axvline(chosen, color="#555", linestyle=":", lw=1)
        axes.set(xlabel="Iteration" if convex else "Step", ylabel=_TITLES[key])
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        _scale(axes, key)
        tidy(axes)
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=3, frameon=False)
    return svg_uri(figure)


def _scale(axes: Axes, key: str) -> None:
    low, high = axes.dataLim.intervaly
    if key == "accuracy":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    elif key != "learning_rate" and high > 30 * low > 0:
        axes.set_yscale("log")


def by_layer(probe: Mapping[str, Any]) -> str:
    key = "accuracy" if "accuracy" in probe["by_layer"][0] else "rmse"
    scores = [layer[key] for layer in probe["by_layer"]]
    figure = Figure(figsize=(5.5, 3.3), layout="constrained")
    axes = figure.subplots()
    axes.plot(scores, "o-", color=ORANGE, ms=4, lw=1.2)
    axes.plot(probe["layer"], scores[probe["layer"]], "ko", ms=11, fillstyle="none")
    axes.set(xlabel="Blocks before the probe", ylabel=f"{_TITLES[key]} on validation")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _scale(axes, key)
    tidy(axes)
    return svg_uri(figure)


def reliability(bins: np.ndarray) -> str:
    """From the count, summed confidence and right answers of each bin."""
    counts, confidence, right = bins[:, bins[0] > 0]
    figure = Figure(figsize=(4.4, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="#999", linestyle=":")
    sizes = 6 + 250 * counts / counts.sum()
    axes.scatter(confidence / counts, right / counts, sizes, color=BLUE, clip_on=False, zorder=3)
    axes.set(xlabel="Confidence", ylabel="Accuracy", xlim=(0, 1.03), ylim=(0, 1.03))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    tidy(axes)
    return svg_uri(figure)


def predicted_against_true(targets: np.ndarray, predictions: np.ndarray) -> str:
    shown = np.random.default_rng(0).permutation(len(targets))[:_MOST_POINTS]
    figure = Figure(figsize=(4.8, 4.4), layout="constrained")
    axes = figure.subplots()
    axes.scatter(targets[shown], predictions[shown], 9, color=BLUE, alpha=0.5, lw=0)
    axes.axline((targets.mean(),) * 2, slope=1, color="#999", linestyle=":")
    axes.set(xlabel="True value", ylabel="Prediction")
    tidy(axes)
    return svg_uri(figure)
