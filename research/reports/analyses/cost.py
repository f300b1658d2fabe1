"""Accuracy, training time and prediction time against the size of the training set."""

import collections
from collections.abc import Iterator, Mapping

import numpy as np

from research.reports import paper
from research.reports.comparison import Comparison
from research.reports.paper import PAGE, Panel


def panels(comparison: Comparison, artifacts: Mapping[str, np.ndarray]) -> Iterator[Panel]:
    series = collections.defaultdict(list)
    measured = [variant for variant in comparison.variants if variant.measurements]
    for variant in sorted(measured, key=lambda variant: variant.measurements[0]["examples"]):
        series[variant.label_without("data.train_limit")].append(variant)
    figure, (row,) = paper.new_figure(PAGE, 2.6, 1, 3)
    for number, (label, variants) in enumerate(series.items()):
        x = [variant.measurements[0]["examples"] for variant in variants]
        paper.band(row[0], x, [comparison.plotted(variant) for variant in variants], number, label)
        for axes, key, unit in (
            (row[1], "training_seconds", 1),
            (row[2], "prediction_seconds", 1e6),
        ):
            paper.band(
                axes, x, [[unit * m[key] for m in v.measurements] for v in variants], number, label
            )
            axes.set_yscale("log")
    titles = comparison.score.heading("Validation"), "Training (s)", "Prediction (µs an example)"
    for axes, title in zip(row, titles, strict=True):
        axes.set(xlabel="Training examples", ylabel=title)
        paper.ticks_at(axes, [variant.measurements[0]["examples"] for variant in measured])
    paper.legend(figure, 4)
    caption = (
        "Times are this machine's, one run at a time and without compiling. k-NN trains by keeping "
        "the examples, and pays for each of them at every prediction. A trained model pays for "
        "them once."
    )
    yield Panel("cost", "Against the size of the training set", caption, figure)
