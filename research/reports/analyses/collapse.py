"""Similarity against depth."""

from collections.abc import Iterator, Mapping

import numpy as np
from matplotlib.ticker import MaxNLocator

from research.reports import paper
from research.reports.comparison import Comparison
from research.reports.paper import PAGE, Panel

_ROWS = {"maps": "Maps, with the block before", "tokens": "Tokens, with each other"}


def panels(comparison: Comparison, artifacts: Mapping[str, np.ndarray]) -> Iterator[Panel]:
    depth_of = {v: len(v.measurements[0]["tokens"]) for v in comparison.variants if v.measurements}
    depths = sorted(set(depth_of.values()))
    series = list(dict.fromkeys(variant.label_without("model.depth") for variant in depth_of))
    figure, grid = paper.new_figure(PAGE, 4.2, len(_ROWS), len(depths), sharex="col", sharey="row")
    for variant, depth in depth_of.items():
        label, column = variant.label_without("model.depth"), grid[:, depths.index(depth)]
        for axes, key in zip(column, _ROWS, strict=True):
            runs = np.transpose([found[key] for found in variant.measurements])
            blocks = range(1, depth + 1)[-len(runs) :]
            paper.band(axes, blocks, runs, series.index(label), label)
        column[0].set_title(f"{depth} blocks")
        column[-1].set_xlabel("Block")
        column[-1].xaxis.set_major_locator(MaxNLocator(6, integer=True))
    for axes, title in zip(grid[:, 0], _ROWS.values(), strict=True):
        axes.set_ylabel(title)
    paper.legend(figure, 4)
    caption = (
        "Mean cosines on validation images. Above, between what a head takes from a key in one "
        "block and in the block before: near 1, the blocks repeat each other. Re-attention's maps "
        "are normalised and may be negative, which alone lowers this. Below, between two patches' "
        "tokens after a block. Bands are one standard deviation over seeds."
    )
    yield Panel("collapse", "Similarity against depth", caption, figure)
