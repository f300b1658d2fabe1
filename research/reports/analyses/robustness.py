"""Scores against severity, and distances within classes against those between them."""

from collections.abc import Iterator, Mapping

import numpy as np

from research.inference.corruptions import CORRUPTIONS, SEVERITIES
from research.reports import paper
from research.reports.comparison import Comparison
from research.reports.paper import COLOURS, COLUMN, PAGE, Panel
from research.runs.scores import METRICS


def panels(comparison: Comparison, artifacts: Mapping[str, np.ndarray]) -> Iterator[Panel]:
    yield _against_severity(comparison, artifacts["examples"])
    if len(artifacts["within"]) and len(artifacts["between"]):
        yield _variation(artifacts["within"], artifacts["between"])


def _against_severity(comparison: Comparison, examples: np.ndarray) -> Panel:
    best = [variant for variant in comparison.ranked if variant.measurements][: len(COLOURS)]
    variants = [v for v in comparison.variants if v in best]
    score = METRICS[best[0].measurements[0]["metric"]]
    figure, grid = paper.new_figure(
        PAGE, 3.0, 2, len(CORRUPTIONS), height_ratios=(1, 6), sharey="row"
    )
    for (above, axes), kind, images in zip(grid.T, CORRUPTIONS, examples, strict=True):
        paper.picture(above, np.hstack(images))
        above.set_title(kind.capitalize())
        for number, variant in enumerate(variants):
            runs = np.transpose([found[kind] for found in variant.measurements])
            paper.band(axes, SEVERITIES, runs * score.unit, number, variant.label)
        axes.set(xlabel="Severity", xticks=SEVERITIES, xlim=(-0.5, max(SEVERITIES) + 0.5))
    grid[1, 0].set_ylabel(score.heading("Validation"))
    paper.legend(figure, 4)
    caption = (
        "Every model was trained on clean images, and meets the same corrupted ones. Above each "
        "plot is one image at each severity. Bands are one standard deviation over seeds."
    )
    return Panel("robustness", "Against severity", caption, figure)


def _variation(within: np.ndarray, between: np.ndarray) -> Panel:
    figure, ((axes,),) = paper.new_figure(COLUMN, 2.4)
    edges = np.histogram_bin_edges(np.concatenate([within, between]), 40)
    for number, (name, distances) in enumerate(
        (("same class", within), ("different classes", between))
    ):
        shares = 100 * np.histogram(distances, edges)[0] / len(distances)
        axes.stairs(
            shares, edges, color=COLOURS[number], lw=1.3, linestyle=("-", "--")[number], label=name
        )
    axes.set(xlabel="L2 distance between two images", ylabel="Share of pairs (%)")
    paper.legend(figure, 2)
    inverted = np.searchsorted(np.sort(between), within).mean() / len(between)
    caption = (
        f"A pair of images of one class is farther apart than a pair of different classes "
        f"{inverted:.0%} of the time. At 50%, pixel distance would say nothing about class."
    )
    return Panel("variation", "Variation within classes and between them", caption, figure)
