"""Signals by layer at the start, and whether training tells hidden units apart."""

import collections
from collections.abc import Iterator, Mapping

import numpy as np

from research.reports import paper
from research.reports.comparison import Comparison, Variant
from research.reports.paper import COLOURS, PAGE, Panel


def panels(comparison: Comparison, artifacts: Mapping[str, np.ndarray]) -> Iterator[Panel]:
    if networks := [variant for variant in comparison.variants if variant.measurements]:
        yield _symmetry(comparison, networks)
        random = [v for v in networks if v.measurements[0]["symmetry_before"] < 0.5]
        if random:
            yield _signals(random)
            yield _by_depth(comparison, random)


def _depth(variant: Variant) -> int:
    return len(variant.config["model"]["hidden"])


def _numbers(variants: list[Variant]) -> dict[str, int]:
    """One colour for each initializer, in every figure."""
    names = dict.fromkeys(variant.config["model"]["initializer"] for variant in variants)
    return {name: number for number, name in enumerate(names)}


def _by_activation(variants: list[Variant]) -> dict[str, list[Variant]]:
    groups = collections.defaultdict(list)
    for variant in variants:
        groups[variant.config["model"]["activation"]].append(variant)
    return groups


def _symmetry(comparison: Comparison, networks: list[Variant]) -> Panel:
    least = min(map(_depth, networks))
    shown = [v for v in comparison.variants if v not in networks or _depth(v) == least][:12]
    figure, ((left, right),) = paper.new_figure(PAGE, 0.9 + 0.2 * len(shown), 1, 2, sharey=True)
    for place, variant in enumerate(shown):
        if found := variant.estimate("validation", comparison.metric):
            left.barh(place, found.mean * comparison.score.unit, 0.6, color=COLOURS[0])
        for key, marker, colour in (("before", "o", COLOURS[0]), ("after", "x", COLOURS[1])):
            values = [
                m[f"symmetry_{key}"]
                for m in variant.measurements
                if m[f"symmetry_{key}"] is not None
            ]
            right.plot(
                values,
                [place] * len(values),
                marker,
                color=colour,
                ms=5,
                fillstyle="none",
                label=f"{key} training",
            )
        if variant not in networks:
            right.text(
                0.5,
                place,
                "no hidden units",
                ha="center",
                va="center",
                color="#666",
                backgroundcolor="w",
            )
    left.set_yticks(range(len(shown)), [paper.text(variant.label, 40, 1) for variant in shown])
    left.set(ylim=(len(shown) - 0.5, -0.5), xlabel=comparison.score.heading("Validation"))
    right.set(xlim=(-0.05, 1.05), xlabel="Symmetry of the first hidden layer")
    paper.legend(figure, 2)
    stuck = [
        v.label
        for v in shown
        if v.measurements and all((m["symmetry_after"] or 0) > 0.999 for m in v.measurements)
    ]
    caption = (
        "Symmetry is the share of the squared weights that all units have in common: 1 if they are "
        "identical. Identical units get identical gradients, which a model without hidden units "
        f"need not fear. Still identical after training: {'; '.join(stuck) or 'none'}."
    )
    return Panel("symmetry", "Breaking symmetry", caption, figure)


def _signals(variants: list[Variant]) -> Panel:
    most, numbers = max(map(_depth, variants)), _numbers(variants)
    groups = _by_activation([variant for variant in variants if _depth(variant) == most])
    figure, grid = paper.new_figure(PAGE, 4.2, 2, len(groups), sharex=True)
    for column, (activation, group) in zip(grid.T, groups.items(), strict=True):
        for axes, key in zip(column, ("activations", "gradients"), strict=True):
            for variant in group:
                name = variant.config["model"]["initializer"]
                sizes = [m[key] for m in variant.measurements]
                logs = np.log10(np.maximum(np.transpose(sizes), 1e-38))
                paper.band(axes, range(1, most + 1), logs, numbers[name], name)
            axes.set_ylabel(f"{key.title()}, log₁₀ RMS")
        column[0].set_title(activation)
        column[1].set_xlabel("Hidden layer")
        column[1].xaxis.get_major_locator().set_params(integer=True)
    paper.legend(figure, 4)
    caption = (
        "The size of each layer's activations, and of its weights' gradient, before any training. "
        "Activations that fall or climb have lost the signal or blown it up, and the gradients of "
        "every layer then vanish or explode with them."
    )
    return Panel("signals", "Signals through the layers", caption, figure)


def _by_depth(comparison: Comparison, variants: list[Variant]) -> Panel:
    groups, numbers = _by_activation(variants), _numbers(variants)
    groups = {
        name: group for name, group in groups.items() if len(set(map(_depth, group))) > 1
    } or groups
    figure, (row,) = paper.new_figure(PAGE, 2.5, 1, len(groups), sharey=True)
    for axes, (activation, group) in zip(row, groups.items(), strict=True):
        for name, number in numbers.items():
            if own := sorted(
                (v for v in group if v.config["model"]["initializer"] == name), key=_depth
            ):
                paper.band(
                    axes,
                    [_depth(v) for v in own],
                    [comparison.plotted(v) for v in own],
                    number,
                    name,
                )
        axes.set(title=activation, xlabel="Hidden layers", xticks=sorted(set(map(_depth, group))))
    row[0].set_ylabel(comparison.score.heading("Validation"))
    paper.legend(figure, 4)
    diverged = "; ".join(variant.label for variant in variants if variant.diverged)
    caption = "The same recipe with each initializer."
    if diverged:
        caption += f" These diverged, and are not shown: {diverged}."
    return Panel("depth", "What depth does to each start", caption, figure)
