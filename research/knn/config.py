"""The k-NN keys of a config."""

import dataclasses
from typing import Literal

from research.base.config import Section, option
from research.knn.distances import Metric
from research.knn.votes import TEMPERATURE, Vote


@dataclasses.dataclass
class KNNConfig(Section):
    k: tuple[int, ...] = option(
        (5,), "How many neighbours vote. One value or several.", ge=1, distinct=True
    )
    metric: tuple[Metric, ...] = option(("l2",), "One or more of l1, l2 and cosine.", distinct=True)
    vote: tuple[Vote, ...] = option(
        ("majority",), "One or more of majority, weighted and softmax.", distinct=True
    )
    temperature: float = option(TEMPERATURE, "Of the softmax vote.", gt=0)
    validation: Literal["auto", "folds", "split", "loo"] = option(
        "auto",
        "How to choose among several values: `folds`, `split` or `loo` (leave one out). "
        "`auto` takes the source's validation split if it has one, and otherwise folds.",
    )
    folds: int = option(5, "How many stratified folds.", ge=2)

    @property
    def candidates(self) -> int:
        return len(self.k) * len(self.metric) * len(self.vote)
