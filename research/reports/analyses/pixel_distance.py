"""Copies of an image at one distance from it, beside an image of another class."""

from collections.abc import Iterator, Mapping

import numpy as np

from research.reports import paper
from research.reports.comparison import Comparison
from research.reports.paper import COLOURS, COLUMN, Panel


def panels(comparison: Comparison, artifacts: Mapping[str, np.ndarray]) -> Iterator[Panel]:
    winner, kinds, distances = comparison.ranked[0], artifacts["kinds"], artifacts["distances"]
    names, count = winner.runs[0].record["class_names"], len(artifacts["labels"])
    figure, grid = paper.new_figure(5.2, 0.35 + 1.12 * count, count, len(kinds))
    for (row, column), axes in np.ndenumerate(grid):
        paper.picture(axes, artifacts["images"][column, row])
        label = {0: artifacts["labels"], len(kinds) - 1: artifacts["strangers"]}.get(column)
        words = [] if label is None else [paper.text(names[label[row]], 11 if column else 18, 1)]
        if column:
            words.append(f"{distances[column, row]:,.0f}")
        axes.set_xlabel(", ".join(words))
        if row == 0:
            axes.set_title(paper.text(kinds[column].capitalize(), 16))
    nearer = int(np.sum(distances[-1] < distances[1]))
    caption = (
        "Numbers are L2 distances from the original. By that measure the three copies are equally "
        f"unlike it, and for {nearer} of these {count} an image of another class is nearer."
    )
    yield Panel("copies", "The same distance", caption, figure)

    found = winner.measurements[0]
    figure, ((axes,),) = paper.new_figure(COLUMN, 2.0)
    accuracies = 100 * np.array(list(found["accuracy"].values()))
    axes.bar_label(
        axes.bar(list(found["accuracy"]), accuracies, 0.6, color=COLOURS[0], zorder=2), fmt="%.1f"
    )
    axes.set(xlabel="Copy", ylabel="Validation accuracy (%)", ylim=(0, 108))
    caption = f"{winner.label}, on {found['count']:,} validation images and their copies."
    yield Panel("accuracy", "What equal distances do to the answer", caption, figure)
