"""A search: its candidates, the evolved subnet beside random ones, and how well it ranked."""

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np
import scipy.stats
from matplotlib.ticker import MaxNLocator

from research.reports import paper
from research.reports.comparison import Comparison, Variant
from research.reports.paper import COLOURS, COLUMN, MARKERS, PAGE, Panel

_COSTS = {"parameters": "Parameters", "flops": "FLOPs an image"}
_KINDS = {"evolved": "evolved", "random": "random picks", "candidate": "others"}


def panels(comparison: Comparison, artifacts: Mapping[str, np.ndarray]) -> Iterator[Panel]:
    comparison = dataclasses.replace(comparison, metric=str(artifacts["metric"]))
    scores = comparison.score.unit * artifacts["inherited"]
    by_label = dict(zip(artifacts["retrained"].tolist(), scores.tolist(), strict=True))
    inherited = {v: by_label[v.label] for v in comparison.variants if comparison.is_whole(v)}
    yield _candidates(comparison, artifacts)
    if any(variant.label.startswith("random") for variant in inherited):
        yield _retrained(comparison, inherited)
    yield _ranking(comparison, inherited)


def _candidates(comparison: Comparison, artifacts: Mapping[str, np.ndarray]) -> Panel:
    figure, (row,) = paper.new_figure(PAGE, 2.8, 1, 2, sharey=True)
    scores, generations = comparison.score.unit * artifacts["scores"], artifacts["generations"]
    for axes, title, costs, budget in zip(
        row, _COSTS.values(), artifacts["costs"].T, artifacts["budgets"], strict=True
    ):
        dots = axes.scatter(costs, scores, 9, generations, cmap="viridis", lw=0, vmin=0)
        axes.plot(costs[0], scores[0], "ko", ms=8, fillstyle="none")
        if not np.isnan(budget):
            axes.axvline(budget, color="#555", linestyle="--", lw=0.8)
        axes.set_xlabel(title)
        paper.logarithmic(axes)
    row[0].set_ylabel(comparison.score.heading("Validation"))
    figure.colorbar(dots, label="Generation", ticks=MaxNLocator(integer=True))
    caption = (
        f"All {len(scores):,} subnets that evolution scored, with the supernet's weights. "
        "Generation 0 was drawn at random. A dashed line is the budget, and the ring is the "
        "evolved subnet. It is the best of many on these very examples, which flatters this score."
    )
    return Panel("candidates", "Candidates", caption, figure)


def _retrained(comparison: Comparison, inherited: dict[Variant, float]) -> Panel:
    shown = [variant for variant in inherited if not variant.label.startswith("candidate")]
    figure, ((axes,),) = paper.new_figure(COLUMN, 0.9 + 0.2 * len(shown))
    table = [["Subnet", *_COSTS.values(), "Inherited", "Retrained"]]
    for place, variant in enumerate(shown):
        runs, colour = comparison.plotted(variant), COLOURS[bool(place)]
        axes.plot(runs, [place] * len(runs), MARKERS[bool(place)], color=colour, ms=4)
        both = (score / comparison.score.unit for score in (inherited[variant], np.mean(runs)))
        costs = (f"{_cost(variant, key):,}" for key in _COSTS)
        table.append([variant.label, *costs, *map(comparison.score.with_unit, both)])
    axes.set_yticks(range(len(shown)), [variant.label for variant in shown])
    axes.set(ylim=(len(shown) - 0.5, -0.5), xlabel=comparison.score.heading("Validation"))
    sign = 1 if comparison.score.higher_is_better else -1
    own, *others = (sign * np.mean(comparison.plotted(variant)) for variant in shown)
    caption = (
        "Each is trained from scratch with one recipe; a dot is a seed. A random pick is within "
        "the budget and, where such could be drawn, takes nine tenths as much of it as the evolved "
        f"subnet. On validation that beats {sum(own > other for other in others)} of {len(others)}."
    )
    return Panel("retrained", "Evolved against random", caption, figure, table=table)


def _ranking(comparison: Comparison, inherited: dict[Variant, float]) -> Panel:
    figure, ((axes,),) = paper.new_figure(COLUMN, 2.8)
    retrained = {variant: np.mean(comparison.plotted(variant)) for variant in inherited}
    for number, (kind, label) in enumerate(_KINDS.items()):
        if own := [variant for variant in inherited if variant.label.startswith(kind)]:
            x, y = ([scores[variant] for variant in own] for scores in (inherited, retrained))
            axes.plot(x, y, MARKERS[number], color=COLOURS[number], ms=4, label=label)
    axes.set(
        xlabel=comparison.score.heading("Inherited"), ylabel=comparison.score.heading("Retrained")
    )
    paper.legend(figure, 3)
    sign = 1 if comparison.score.higher_is_better else -1
    rankers = {"The supernet's score": list(inherited.values())}
    rankers |= {title: [sign * _cost(v, key) for v in inherited] for key, title in _COSTS.items()}
    table = [["Ranked by", "Kendall's τ", "p"]]
    for title, values in rankers.items():
        varies = min(len({*values}), len({*retrained.values()})) > 1
        found = scipy.stats.kendalltau(values, [*retrained.values()]) if varies else None
        table.append([title, *([f"{found[0]:.2f}", f"{found[1]:.2g}"] if found else ["–"] * 2)])
    caption = (
        f"Validation scores of {len(inherited)} subnets, spread from the best to the worst, "
        "which are easier to rank than the best alone. τ is 1 if an order is that of the retrained "
        "scores, and 0 if it says nothing of them. The supernet has to beat size alone."
    )
    return Panel("fidelity", "How well the supernet ranks", caption, figure, table=table)


def _cost(variant: Variant, key: str) -> int:
    return variant.runs[0].record["model"][key]
