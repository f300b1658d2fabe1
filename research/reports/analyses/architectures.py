"""Scores against parameters, FLOPs and measured speed."""

from collections.abc import Iterator, Mapping

import numpy as np

from research.reports import paper
from research.reports.comparison import Comparison, Variant
from research.reports.paper import COLOURS, MARKERS, PAGE, Panel

_COSTS = {
    "parameters": "Parameters",
    "flops": "FLOPs an image",
    "training_rate": "Training (images a second)",
    "prediction_rate": "Prediction (images a second)",
}


def panels(comparison: Comparison, artifacts: Mapping[str, np.ndarray]) -> Iterator[Panel]:
    figure, grid = paper.new_figure(PAGE, 5.4, 2, 2, sharey=True)
    for number, variant in enumerate(filter(comparison.is_whole, comparison.variants)):
        turn, colour = divmod(number, len(COLOURS))
        style = {
            "color": COLOURS[colour],
            "marker": MARKERS[turn % len(MARKERS)],
            "ms": 5,
            "ls": "",
        }
        scores, label = comparison.plotted(variant), " " + paper.text(variant.label)
        spread = np.std(scores, ddof=1) if len(scores) > 1 else None
        for axes, key in zip(grid.flat, _COSTS, strict=True):
            axes.errorbar(_cost(variant, key), np.mean(scores), spread, label=label, **style)
    for axes, title in zip(grid.flat, _COSTS.values(), strict=True):
        axes.set_xlabel(title)
        paper.logarithmic(axes)
    for axes in grid[:, 0]:
        axes.set_ylabel(comparison.score.heading("Validation"))
    paper.legend(figure, 6)
    caption = (
        "Speeds are this machine's, one run at a time and without compiling. All models have one "
        "recipe, which suits some better than others. With several seeds, bars are one standard "
        "deviation."
    )
    yield Panel("architectures", "Against size and speed", caption, figure)


def _cost(variant: Variant, key: str) -> float:
    found = [variant.runs[0].record["model"] | own for own in variant.measurements]
    return float(np.median([own[key] or np.nan for own in found]))
