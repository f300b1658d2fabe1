"""Which screens a search tries, cheapest first. These choices affect speed alone."""

import math
import threading
from collections.abc import Sequence

from research.knn.distances import Metric
from research.knn.screens.products import Points, ProductScreen, principal_axes
from research.knn.screens.screen import Rows, Screen
from research.knn.screens.sums import SumScreen

# A rung names a screen: ("sums", group size), ("axes", width), ("int8", 0) or ("float32", 0).
Rung = tuple[str, int]


class Ladder:
    """The screens over one set of rows, each built when first asked for and then kept."""

    def __init__(self, rows: Rows, chunks: Sequence[Rows], metric: Metric) -> None:
        self._rows, self._chunks, self._metric = rows, chunks, metric
        self._built: dict[Rung, Screen | None] = {}
        self._lock = threading.Lock()

    def rungs(self, k: int, queries: int) -> list[Rung]:
        count, features = self._rows.shape
        # A sketch lets more rows through as k takes a larger share of them, so it must be finer.
        finer = 2 if k > 3e-4 * count else 1
        sketch = features >= 128 and count >= 2048 and k <= 4e-3 * count
        if self._metric == "l1":
            size = 8 * 2 ** max(0, round(math.log2(features / 3072) / 2)) // finer
            return [("sums", min(size, 256))] * (sketch and queries >= 32) + [("sums", 1)]
        width = min(16 * round(3 * math.sqrt(features) / 16), 256) * finer
        # Finding the axes and projecting on them must cost less than the products that they save.
        sketch = sketch and count * queries > width * (2 * (count + queries) + 24 * width)
        return [("axes", width)] * sketch + [("int8", 0)] * (features >= 64) + [("float32", 0)]

    def screen(self, rung: Rung) -> Screen | None:
        """The rung's screen, or None if it would not pay on these rows."""
        with self._lock:
            if rung not in self._built:
                self._built[rung] = self._build(*rung)
            return self._built[rung]

    def _build(self, kind: str, size: int) -> Screen | None:
        if kind == "sums":
            return SumScreen(self._chunks, size)
        points = Points(self._rows, cosine=self._metric == "cosine", int8=kind == "int8")
        if kind == "axes":
            axes = principal_axes(self._rows, points, size)
            return None if axes is None else ProductScreen(self._chunks, points, axes)
        return ProductScreen(self._chunks, points, int8=kind == "int8")
