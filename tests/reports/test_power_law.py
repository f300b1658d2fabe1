import types

import numpy as np
import pytest

from research.reports import paper, power_law
from research.reports.analyses import scaling
from research.reports.power_law import Law
from research.runs.scores import METRICS

TRUE = Law(0.08, 9.0, 0.45, 4.0, 0.35)
SIZE, EXAMPLES = (
    g.ravel() for g in np.meshgrid(np.geomspace(1e3, 1e7, 5), np.geomspace(1e2, 1e6, 5))
)
ERRORS = 0.08 + 9 / SIZE**0.45 + 4 / EXAMPLES**0.35


@pytest.fixture(autouse=True)
def _fewer_resamples(monkeypatch):
    monkeypatch.setattr(power_law, "_RESAMPLES", 60)


def test_a_known_law_is_recovered():
    np.testing.assert_allclose(power_law.fit(SIZE, EXAMPLES, ERRORS).law, TRUE, rtol=1e-5)


def test_the_uncertainty_is_the_spread_of_fits_to_other_noise(monkeypatch):
    noisy = ERRORS * np.exp(np.random.default_rng(0).normal(0, 0.02, (30, len(ERRORS))))
    claimed = np.std(power_law.fit(SIZE, EXAMPLES, noisy[0]).resampled, axis=0)
    monkeypatch.setattr(power_law, "_RESAMPLES", 0)
    monkeypatch.setattr(power_law, "_STARTS", (0.4,))
    laws = [power_law.fit(SIZE, EXAMPLES, errors).law for errors in noisy]
    np.testing.assert_allclose(claimed, np.std(laws, axis=0), rtol=0.45)
    assert (np.abs(np.mean(laws, axis=0) - TRUE) < claimed).all()


def test_the_frontier_is_that_of_the_closed_form():
    best = power_law.frontier(TRUE, SIZE, EXAMPLES, 6 * SIZE * EXAMPLES)
    size = (0.45 * 9 / 0.35 / 4) ** (1 / 0.8) * (best.compute / 6) ** (0.35 / 0.8)
    inside = (size > 1.2e3) & (best.compute / 6 / size < 0.8e6)
    assert inside.sum() > 10
    np.testing.assert_allclose(best.size[inside], size[inside], rtol=0.03)
    assert (6 * best.size * best.examples <= best.compute * 1.000001).all()


def test_the_largest_run_is_held_out_and_the_miss_is_reported():
    errors = ERRORS * np.where(SIZE * EXAMPLES > 9e12, 1.25, 1)
    variants = [
        types.SimpleNamespace(loss=e, measurements=[{"size": n, "examples": d, "compute": n * d}])
        for n, d, e in zip(SIZE, EXAMPLES, errors, strict=True)
    ]
    comparison = types.SimpleNamespace(
        score=METRICS["loss"], variants=variants, is_whole=bool, plotted=lambda v: [v.loss]
    )
    with paper.style():
        table = {name: value for name, value, _ in next(scaling.panels(comparison, {})).table}
    assert (table["α"], table["β"]) == ("0.45", "0.35")
    assert "(-20.0%)" in table["The law's error on it"]
