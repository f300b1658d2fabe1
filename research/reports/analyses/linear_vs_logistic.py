"""Each model's estimate of the positive class's chance, by the true class."""

from collections.abc import Iterator, Mapping

import numpy as np

from research.reports import paper
from research.reports.comparison import Comparison, Variant
from research.reports.paper import COLOURS, PAGE, Panel


def panels(comparison: Comparison, artifacts: Mapping[str, np.ndarray]) -> Iterator[Panel]:
    best: dict[str, Variant] = {}
    for variant in filter(lambda variant: variant.measurements, comparison.ranked):
        best.setdefault("Linear" if variant.config["loss"] == "squared" else "Logistic", variant)
    figure, (row,) = paper.new_figure(PAGE, 2.7, 1, len(best), sharex=True, sharey=True)
    everything = [x for variant in best.values() for x in variant.measurements[0]["estimates"]]
    edges = np.arange(np.floor(20 * min(0, *everything)), 20 * max(1, *everything) + 1) / 20
    outside = []
    for axes, (model, variant) in zip(row, sorted(best.items()), strict=True):
        estimates, labels = (
            np.array(variant.measurements[0][key]) for key in ("estimates", "labels")
        )
        for label, name in enumerate(variant.runs[0].record["class_names"]):
            counts = np.histogram(estimates[labels == label], edges)[0]
            axes.stairs(
                counts,
                edges,
                color=COLOURS[label],
                lw=1.3,
                linestyle=("-", "--")[label],
                label=" " + paper.text(name),
            )
        for impossible in ((edges[0], 0), (1, edges[-1])):
            axes.axvspan(*impossible, color="#eee", lw=0, zorder=0)
        axes.axvline(0.5, color="#555", lw=0.7, linestyle=":")
        axes.set(
            title=paper.text(variant.label, 50),
            xlabel="Estimated chance of the positive class",
            yscale="symlog",
        )
        outside.append(
            f"{np.mean((estimates < 0) | (estimates > 1)):.0%} for {model.lower()} regression"
        )
    row[0].set_ylabel("Validation examples")
    paper.legend(figure, 2)
    caption = (
        "The best variant of each model. Least squares fits a plane to the labels 0 and 1, and "
        "logistic regression passes one through a sigmoid. Estimates in the grey, outside 0 to 1, "
        f"cannot be probabilities: {' and '.join(outside)}."
    )
    yield Panel("estimates", "What the two models estimate", caption, figure)
