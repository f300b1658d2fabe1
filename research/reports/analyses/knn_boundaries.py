"""Decision regions, which the reader switches between."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from research.reports import paper
from research.reports.comparison import Comparison, Variant
from research.reports.paper import COLOURS, MARKERS, PAGE, Panel
from research.reports.pictures import data_uri

_MARKS = "●■▲◆▼◀✚"  # As `MARKERS`.
_PALE = np.rint(255 * (0.7 + 0.3 * np.array([to_rgb(c) for c in COLOURS]))).astype(np.uint8)


def panels(comparison: Comparison, artifacts: Mapping[str, np.ndarray]) -> Iterator[Panel]:
    variants, winner = comparison.variants, comparison.ranked[0]
    names = winner.runs[0].record["class_names"]
    but_k = [v for v in variants if v.columns | {"k": ""} == winner.columns | {"k": ""}]
    shown = [but_k[n] for n in np.unique(np.linspace(0, len(but_k) - 1, 3).round().astype(int))]
    figure, (row,) = paper.new_figure(PAGE, 2.8, 1, len(shown), sharey=True)
    for axes, variant in zip(row, shown, strict=True):
        axes.imshow(
            _picture(variant),
            extent=artifacts["bounds"].T.ravel(),
            aspect="auto",
            interpolation="none",
        )
        _draw_points(axes, artifacts, names, size=8)
        axes.set(title=paper.text(variant.label, 40), xlabel="Feature 1")
    row[0].set_ylabel("Feature 2")
    paper.legend(figure, 4)
    caption = (
        "Each place has the colour of the class that k-NN gives it. The ringed point is the one "
        "that lies deepest in another class: with k = 1 it holds an island, which more neighbours "
        "vote away."
    )
    yield Panel(
        "regions", "Decision regions", caption, figure, _switcher(comparison, artifacts, names)
    )


def _regions(variant: Variant) -> np.ndarray:
    return np.array([list(map(int, row)) for row in variant.measurements[0]["regions"]])


def _picture(variant: Variant) -> np.ndarray:
    return _PALE[_regions(variant)[::-1]]


def _draw_points(
    axes: Axes, artifacts: Mapping[str, np.ndarray], names: list[str], size: int
) -> None:
    points, (low, high) = artifacts["points"], artifacts["bounds"]
    for label, name in enumerate(names):
        x, y = points[artifacts["labels"] == label].T
        axes.scatter(
            x, y, size, COLOURS[label], marker=MARKERS[label], lw=0, label=" " + paper.text(name)
        )
    x, y = points[artifacts["outlier"]]
    axes.scatter(x, y, 9 * size, facecolors="none", edgecolors="k", lw=0.7)
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    axes.grid(False)


def _switcher(
    comparison: Comparison, artifacts: Mapping[str, np.ndarray], names: list[str]
) -> dict[str, Any]:
    variants, overlay = comparison.variants, Figure(figsize=(3.4, 3.4), facecolor="none")
    axes = overlay.add_axes((0, 0, 1, 1))
    _draw_points(axes, artifacts, names, size=14)
    axes.set_axis_off()
    controls = {
        key: list(dict.fromkeys(v.columns[key] for v in variants)) for key in variants[0].columns
    }

    def view(variant: Variant) -> dict[str, Any]:
        found = variant.estimate("validation", comparison.metric)
        return {
            "key": "-".join(
                str(values.index(variant.columns[key])) for key, values in controls.items()
            ),
            "label": variant.label,
            "image": _picture(variant),
            "text": f"Validation {comparison.score.with_unit(found.mean if found else None)}",
        }

    return {
        "controls": controls,
        "views": list(map(view, variants)),
        "points": data_uri(paper.save(overlay, "svg"), "image/svg+xml"),
        "classes": list(zip(names, _MARKS, COLOURS, strict=False)),
    }
