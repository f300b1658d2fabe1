"""The figures that every comparison has."""

import collections
import math
from collections.abc import Iterator

import numpy as np

from research.base.intervals import CONFIDENCE
from research.reports import paper
from research.reports.comparison import Comparison, Variant
from research.reports.paper import COLOURS, COLUMN, PAGE, Panel
from research.runs import metrics_file

_MOST_ROWS = 30
_BAND = "Lines are means. Where there are several runs, bands are one standard deviation."


def panels(comparison: Comparison) -> Iterator[Panel]:
    """Each data set has its own."""
    for number, part in enumerate(comparison.parts, 1):
        scored = [v for v in part.ranked if v.scores("validation", part.metric)]
        if sum(len(variant.runs) for variant in scored) < 2:
            continue
        for panel in (_ranking(part, scored), *_against_axes(part), *_curves(part, scored)):
            if len(comparison.parts) > 1:
                title = f"{panel.title}, data set {number}"
                panel = panel._replace(name=f"{panel.name}_{number}", title=title)
            yield panel


def _label(variant: Variant) -> str:
    return f"{variant.label} ({variant.diverged} diverged)" if variant.diverged else variant.label


def _ranking(comparison: Comparison, scored: list[Variant]) -> Panel:
    shown, unit = scored[:_MOST_ROWS], comparison.score.unit
    differences = [comparison.difference(variant, "validation") for variant in shown]
    labels = [paper.text(_label(variant), 56 if any(differences) else 28, 3) for variant in shown]
    height = 0.7 + len(shown) * (0.07 + 0.12 * max(label.count("\n") + 1 for label in labels))
    figure, (row,) = paper.new_figure(
        PAGE if any(differences) else COLUMN, height, 1, 1 + any(differences), sharey=True
    )
    for place, (variant, difference) in enumerate(zip(shown, differences, strict=True)):
        values = unit * np.array(list(variant.scores("validation", comparison.metric).values()))
        row[0].plot(values, [place] * len(values), "o", color=COLOURS[0], alpha=0.5, mew=0, ms=4)
        row[0].plot(values.mean(), place, "k|", ms=9)
        if difference:
            row[1].plot(unit * difference.mean, place, "s", color=COLOURS[1])
            if difference.interval:
                row[1].plot(unit * np.array(difference.interval), [place] * 2, color=COLOURS[1])
    row[0].set_yticks(range(len(shown)), labels)
    row[0].set(ylim=(len(shown) - 0.5, -0.5), xlabel=comparison.score.heading("Validation"))
    caption = "A dot for each run, and a bar at the mean."
    if any(differences):
        row[1].axvline(0, color="#555", lw=0.7)
        row[1].set_xlabel(f"Paired difference{comparison.score.difference_unit}")
        caption += f" Differences are from “{comparison.baseline.label}”."
        if any(found and found.interval for found in differences):
            caption += f" Lines are {CONFIDENCE:.0%} intervals."
    if len(shown) < len(scored):
        caption += f" These are the best {len(shown)} of {len(scored)}."
    return Panel("ranking", "Ranking", caption, figure)


def _against_axes(comparison: Comparison) -> Iterator[Panel]:
    """For each axis of numbers: a line for each setting of the other axes, or else a scatter."""
    for key in {key: None for variant in comparison.variants for key in variant.columns}:
        places = {v: _number(v.columns[key]) for v in comparison.variants if key in v.columns}
        if (
            key == "variant"
            or len(set(places.values())) < 2
            or any(map(math.isnan, places.values()))
        ):
            continue
        series = collections.defaultdict(list)
        for variant in sorted(places, key=places.__getitem__):
            series[variant.label_without(key)].append(variant)
        lines = len(series) <= len(COLOURS)
        figure, ((axes,),) = paper.new_figure(
            COLUMN, 2.3 + 0.15 * len(series) * (lines and len(series) > 1)
        )
        for number, (label, variants) in enumerate(series.items()):
            x, runs = [places[v] for v in variants], [comparison.plotted(v) for v in variants]
            if lines:
                paper.band(axes, x, runs, number, label)
            else:
                axes.plot(
                    x,
                    [np.mean(r) if r else np.nan for r in runs],
                    "o",
                    color=COLOURS[0],
                    alpha=0.6,
                    mew=0,
                )
        axes.set(xlabel=key, ylabel=comparison.score.heading("Validation"))
        paper.ticks_at(axes, list(places.values()))
        if lines and len(series) > 1:
            paper.legend(figure)
        caption = _BAND if lines else "A dot is one variant's mean."
        if not all(map(comparison.is_whole, places)):
            caption += " Variants with a missing or diverged run are left out."
        yield Panel(f"against_{key}", f"Against {key}", caption, figure)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _curves(comparison: Comparison, scored: list[Variant]) -> Iterator[Panel]:
    """Of runs by minibatches: the best few, and the baseline."""
    stepped = [v for v in scored if all(run.seed is not None for run in v.runs)]
    shown = stepped[:4] + [v for v in stepped[4:] if v is comparison.baseline]
    curves = {variant: _by_step(comparison, variant) for variant in shown}
    if not any(len(curve) > 1 for curve in curves.values()):
        return
    lines = sum(paper.text(_label(variant), 48).count("\n") + 1 for variant in shown)
    figure, ((axes,),) = paper.new_figure(COLUMN, 2.3 + 0.15 * lines)
    for number, (variant, curve) in enumerate(curves.items()):
        paper.band(axes, list(curve), list(curve.values()), number, _label(variant))
    axes.set(xlabel="Step", ylabel=comparison.score.heading("Validation"))
    paper.legend(figure)
    caption = _BAND
    if len(shown) < len(stepped):
        caption += " These are the best four that train on minibatches, and the baseline."
    yield Panel("curves", "Curves", caption, figure)


def _by_step(comparison: Comparison, variant: Variant) -> dict[int, list[float]]:
    """The steps at which all of its finished runs were validated."""
    runs, found = [run for run in variant.runs if run.result], collections.defaultdict(list)
    for line in (line for run in runs for line in metrics_file.read_metrics(run.folder)):
        if line["split"] == "validation" and comparison.metric in line:
            found[line["step"]].append(comparison.score.unit * line[comparison.metric])
    return {step: values for step, values in sorted(found.items()) if len(values) == len(runs)}
