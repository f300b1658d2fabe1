"""The gap between training and validation, zeros and weights, against the penalty."""

from collections.abc import Iterator, Mapping

import numpy as np

from research.reports import paper
from research.reports.comparison import Comparison, Variant
from research.reports.paper import COLOURS, PAGE, Panel

_PENALTIES = {"l2": "L2", "l1": "L1"}


def panels(comparison: Comparison, artifacts: Mapping[str, np.ndarray]) -> Iterator[Panel]:
    measured = [variant for variant in comparison.variants if variant.measurements]
    series = {}
    for key, other in (("l2", "l1"), ("l1", "l2")):
        alone = (variant for variant in measured if not _strength(variant, other))
        series[key] = sorted(alone, key=lambda variant: _strength(variant, key))
    if series := {key: variants for key, variants in series.items() if len(variants) > 1}:
        yield _against_lambda(comparison, series)
        yield _histograms(series)


def _strength(variant: Variant, key: str) -> float:
    return variant.config["optimizer"][key]


def _against_lambda(comparison: Comparison, series: dict[str, list[Variant]]) -> Panel:
    figure, ((scores, gaps, zeros),) = paper.new_figure(PAGE, 2.6, 1, 3)
    for number, (key, variants) in enumerate(series.items()):
        x, name = [_strength(variant, key) for variant in variants], _PENALTIES[key]
        train, validation = (
            [comparison.plotted(v, split) for v in variants] for split in ("train", "validation")
        )
        paper.band(scores, x, train, number, f"{name}, training", linestyle=":", fillstyle="none")
        paper.band(scores, x, validation, number, name, linestyle="-")
        paper.band(gaps, x, list(map(np.subtract, train, validation)), number, name, linestyle="-")
        shares = [[100 * m["zero_share"] for m in variant.measurements] for variant in variants]
        paper.band(zeros, x, shares, number, name, linestyle="-")
    gap = f"Training minus validation{comparison.score.difference_unit}"
    titles = comparison.score.heading("").strip().capitalize(), gap, "Weights that are zero (%)"
    for axes, title in zip((scores, gaps, zeros), titles, strict=True):
        axes.set(xlabel="λ", ylabel=title)
        paper.ticks_at(
            axes, [_strength(v, key) for key, variants in series.items() for v in variants]
        )
    paper.legend(figure, 4)
    most = {
        name: max(m["zero_share"] for v in series.get(key, []) for m in v.measurements)
        for key, name in _PENALTIES.items()
        if key in series
    }
    caption = (
        "Solid lines in the first plot are validation, and λ = 0 is no penalty. A penalty closes "
        "the gap by giving up training accuracy. The most weights at exactly zero: "
        + ", ".join(f"{share:.1%} under {name}" for name, share in most.items())
        + "."
    )
    return Panel("penalties", "Against the penalty", caption, figure)


def _histograms(series: dict[str, list[Variant]]) -> Panel:
    columns = min(4, *map(len, series.values()))
    figure, grid = paper.new_figure(
        PAGE, 0.3 + 1.5 * len(series), len(series), columns, sharey=True
    )
    for number, (row, (key, variants)) in enumerate(zip(grid, series.items(), strict=True)):
        for axes, place in zip(
            row, np.linspace(0, len(variants) - 1, columns).round().astype(int), strict=True
        ):
            found, strength = variants[place].measurements[0], _strength(variants[place], key)
            axes.stairs(found["counts"], found["edges"], fill=True, color=COLOURS[number])
            name = f"{_PENALTIES[key]}, λ = {strength:g}" if strength else "No penalty"
            axes.set(
                title=f"{name}\n{found['zero_share']:.0%} zero", yscale="symlog", xlabel="Weight"
            )
        row[0].set_ylabel("Count")
    caption = (
        "The weights that are not zero, in each variant's first run. Each plot has its own width."
    )
    return Panel("weights", "The weights", caption, figure)
