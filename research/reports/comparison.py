"""Runs grouped into variants: their means, their ranking, and their paired differences."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from research.base.errors import UserError
from research.reports.scores import SCORES, Score, label_of
from research.reports.statistics import Estimate, estimate
from research.runs.folder import RunFolder
from research.runs.record import Record


@dataclasses.dataclass(eq=False)
class Run:
    folder: RunFolder
    seed: int | None  # None if it has no effect.
    data_seed: int

    def __post_init__(self) -> None:
        self.result = self.folder.read_result() if self.folder.finished else {}
        self.divergence = self.folder.divergence
        self.record: Record = self.folder.read_record() or {}

    @property
    def is_pending(self) -> bool:
        return not self.result and self.divergence is None

    def score(self, split: str, metric: str) -> float | None:
        if not self.result.get(split):
            return None
        if self.result[split].get(metric) is None:
            raise UserError(f"{self.folder.path} has no {split} {metric}. Choose another metric.")
        return self.result[split][metric]

    def computation(self, split: str) -> str:
        """Equal where the same fit met the same examples, as after a refit on all the data."""
        chosen = self.result["chosen"] if self.record["experiment"] == "knn" else None
        scored_on = self.record["scored_on"]["test" if split == "test" else "validation"]
        # Only a model that is fitted again on its validation data forgets how that was cut.
        cut = None if self.seed is None else self.record["scored_on"]["validation"]
        return str((self.seed, cut, self.record["fingerprint"], scored_on, chosen))

    def pairs_with(self, other: "Run") -> bool:
        same_seed = self.seed == other.seed or None in (self.seed, other.seed)
        return same_seed and self.data_seed == other.data_seed


@dataclasses.dataclass(eq=False)
class Variant:
    columns: dict[str, str]  # Its name, and its value on each axis.
    runs: list[Run]
    shows_test: bool = True

    @property
    def label(self) -> str:
        return label_of(self.columns)

    @property
    def diverged(self) -> int:
        return sum(run.divergence is not None for run in self.runs)

    @property
    def pending(self) -> int:
        return sum(run.is_pending for run in self.runs)

    @property
    def config(self) -> dict[str, Any]:
        return next(run.record["config"] for run in self.runs if run.record)

    def label_without(self, axis: str) -> str:
        return label_of({key: value for key, value in self.columns.items() if key != axis})

    def scores(self, split: str, metric: str) -> dict[Run, float]:
        """Without runs that repeat another's very computation, and would feign agreement."""
        distinct: dict[Any, tuple[Run, float]] = {}
        for run in self.runs if split != "test" or self.shows_test else []:
            if (value := run.score(split, metric)) is not None:
                distinct.setdefault(run.computation(split), (run, value))
        return dict(distinct.values())

    def estimate(self, split: str, metric: str) -> Estimate | None:
        return estimate(self.scores(split, metric).values())

    @functools.cached_property
    def measurements(self) -> list[dict[str, Any]]:
        """What the study's lesson found, for the runs that it could measure."""
        return [found for run in self.runs if len(found := run.folder.read_measurements()) > 1]


@dataclasses.dataclass
class Comparison:
    title: str
    variants: list[Variant]
    metric: str
    baseline: Variant
    chosen: Variant | None = None  # The winner, if that was settled beforehand.
    lesson: str | None = None
    remarks: list[str] = dataclasses.field(default_factory=list)

    @property
    def score(self) -> Score:
        return SCORES[self.metric]

    @property
    def ranked(self) -> list[Variant]:
        """By mean validation score. A mean that lacks runs would flatter, so those come last."""

        def place(variant: Variant) -> tuple[bool, bool, float]:
            if (found := variant.estimate("validation", self.metric)) is None:
                return True, True, 0
            return (
                False,
                not self.is_whole(variant),
                -found.mean if self.score.higher_is_better else found.mean,
            )

        return sorted(self.variants, key=place)

    @property
    def winner(self) -> Variant | None:
        """None until every run has ended."""
        best = self.chosen or self.ranked[0]
        return best if self.is_whole(best) and not any(v.pending for v in self.variants) else None

    def is_whole(self, variant: Variant) -> bool:
        return all(run.score("validation", self.metric) is not None for run in variant.runs)

    def plotted(self, variant: Variant, split: str = "validation") -> list[float]:
        """Its runs' scores in a figure's unit; or none, if a line would hide missing ones."""
        scores = variant.scores(split, self.metric).values() if self.is_whole(variant) else []
        return [self.score.unit * score for score in scores]

    def difference(self, variant: Variant, split: str) -> Estimate | None:
        """From the baseline, over runs that share seeds and were scored on the same examples."""
        pairs = [pair for pair in self._pairs(variant, split) if pair[0]]
        return estimate(difference for _, difference in pairs)

    def sizes(self, split: str) -> set[int]:
        """How many examples the scores that are shown were taken on."""
        runs = (run for variant in self.variants for run in variant.scores(split, self.metric))
        return {run.result[split]["count"] for run in runs}

    def notes(self) -> list[str]:
        """All that a reader of the table must know of what is missing from it."""
        runs, notes = [run for variant in self.variants for run in variant.runs], []
        if count := sum(variant.diverged for variant in self.variants):
            notes.append(
                f"{count:,} of {len(runs):,} runs diverged. Their variants' means are over the "
                "other runs only, and are not ranked."
            )
        if count := sum(variant.pending for variant in self.variants):
            notes.append(
                f"{count:,} of {len(runs):,} runs are unfinished, so there is no winner yet."
            )
        if count := sum(run.result.get("chosen", {}).get("converged") is False for run in runs):
            notes.append(f"{count:,} of {len(runs):,} runs stopped short of their optimum.")
        if any(
            len(v.scores(split, self.metric)) < sum(bool(run.result.get(split)) for run in v.runs)
            for v in self.variants
            for split in ("validation", "test")[: 1 + v.shows_test]
        ):
            notes.append(
                "Runs that made the very same fit, and scored the same examples, count once (n)."
            )
        if any(not alike for v in self.variants for alike, _ in self._pairs(v, "validation")):
            notes.append(
                "Some variants were validated on other examples than the baseline, so they have no "
                "paired difference, and their ranks compare unlike things."
            )
        cautions = (caution for run in runs for caution in run.record.get("cautions", ()))
        return [*notes, *dict.fromkeys(cautions), *self.remarks]

    def _pairs(self, variant: Variant, split: str) -> Iterator[tuple[bool, float]]:
        """For each pair of runs: whether they were scored on the same examples, and the gain."""
        if variant is self.baseline:
            return
        own = variant.scores(split, self.metric)
        for other, reference in self.baseline.scores(split, self.metric).items():
            for run, value in own.items():
                if run.pairs_with(other):
                    yield (
                        run.record["scored_on"][split] == other.record["scored_on"][split],
                        value - reference,
                    )
