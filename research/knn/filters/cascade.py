"""Which filters a search tries, cheapest first. These choices affect speed alone."""

import math
import threading
from collections.abc import Sequence

from research.knn.distances import Metric
from research.knn.filters.base import LowerBoundFilter, Rows
from research.knn.filters.products import Points, ProductFilter, principal_axes
from research.knn.filters.sums import SumFilter

# A stage names a filter: ("sums", group size), ("axes", width), ("int8", 0) or ("float32", 0).
Stage = tuple[str, int]


class FilterCascade:
    """The filters over one set of rows, each built when first asked for and then kept."""

    def __init__(self, rows: Rows, chunks: Sequence[Rows], metric: Metric) -> None:
        self._rows, self._chunks, self._metric = rows, chunks, metric
        self._built: dict[Stage, LowerBoundFilter | None] = {}
        self._lock = threading.Lock()

    def stages(self, k: int, queries: int) -> list[Stage]:
        count, features = self._rows.shape
        # A sketch lets more rows through as k takes a larger share of them, so it must be finer.
        finer = 2 if k > 3e-4 * count else 1
        sketch = features >= 128 and count >= 2048 and k <= 4e-3 * count
        if self._metric == "l1":
            size = 8 * 2 ** max(0, round(math.log2(features / 3072) / 2)) // finer
            coarse = [("sums", min(size, 256))] if sketch and queries >= 32 else []
            return [*coarse, ("sums", 1)]
        width = min(16 * round(3 * math.sqrt(features) / 16), 256) * finer
        # Finding the axes and projecting on them must cost less than the products that they save.
        sketch = sketch and count * queries > width * (2 * (count + queries) + 24 * width)
        stages = [("axes", width)] if sketch else []
        if features >= 64:
            stages.append(("int8", 0))
        return [*stages, ("float32", 0)]

    def get_filter(self, stage: Stage) -> LowerBoundFilter | None:
        """The stage's filter, or None if it would not pay on these rows."""
        with self._lock:
            if stage not in self._built:
                self._built[stage] = self._build(*stage)
            return self._built[stage]

    def _build(self, kind: str, size: int) -> LowerBoundFilter | None:
        if kind == "sums":
            return SumFilter(self._chunks, size)
        points = Points(self._rows, cosine=self._metric == "cosine", int8=kind == "int8")
        if kind == "axes":
            axes = principal_axes(self._rows, points, size)
            return None if axes is None else ProductFilter(self._chunks, points, axes)
        return ProductFilter(self._chunks, points, int8=kind == "int8")
