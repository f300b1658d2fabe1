"""Runs grouped into variants: their means, their ranking, and their paired differences."""

import collections
import dataclasses
import functools
import statistics
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from research.base.errors import UserError
from research.base.intervals import Bounds, Interval, Sample, interval, interval_over_runs, mean_of
from research.runs import arrays, study_files
from research.runs.folder import RunFolder
from research.runs.record import Record
from research.runs.scores import CLEAN_TEST, METRICS, MetricInfo, Samples, label_of


class Estimate(NamedTuple):
    mean: float
    std: float | None  # Over the runs, with n - 1. One run has none.
    runs: int
    interval: Interval | None = None

    @classmethod
    def of(cls, values: Sequence[float], interval: Interval | None = None) -> "Estimate | None":
        std = statistics.stdev(values) if len(values) > 1 else None
        return cls(statistics.fmean(values), std, len(values), interval) if values else None


@dataclasses.dataclass(eq=False)
class Run:
    folder: RunFolder
    seed: int | None  # None if it has no effect.
    data_seed: int

    def __post_init__(self) -> None:
        self.result = self.folder.read_result() if self.folder.finished else {}
        self.divergence = self.folder.divergence
        self.record: Record = self.folder.read_record() or {}
        if test := self.result.get("test"):
            self.result[CLEAN_TEST] = test.get("clean", test)
        self._samples: dict[str, Samples] = {}

    @property
    def is_pending(self) -> bool:
        return not self.result and self.divergence is None

    def score(self, split: str, metric: str) -> float | None:
        if not self.result.get(split):
            return None
        if self.result[split].get(metric) is None:
            raise UserError(f"{self.folder.path} has no {split} {metric}. Choose another metric.")
        return self.result[split][metric]

    @property
    def leaked(self) -> int:
        return self.result.get("test", {}).get("leaked", 0)

    def sample(self, split: str, metric: str) -> Sample | None:
        """None for a run of format 1, which saved no influences."""
        split = "test" if split == CLEAN_TEST and not self.leaked else split
        if split not in self._samples:
            self._samples[split] = arrays.read_influences(self.folder, split)
        return self._samples[split].get(metric)

    def scored_on(self, split: str) -> Any:
        if split == CLEAN_TEST:
            return self.record["scored_on"]["test"], self.leaked
        return self.record["scored_on"][split]

    def computation(self, split: str) -> str:
        """Equal where the same fit met the same examples, as after a refit on all the data."""
        chosen = self.result["chosen"] if self.record["experiment"] == "knn" else None
        scored_on = self.record["scored_on"]["test" if "test" in split else "validation"]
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
    dataset: str = ""  # Variants on different data sets are never ranked or paired together.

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
        for run in self.runs if "test" not in split or self.shows_test else []:
            if (value := run.score(split, metric)) is not None:
                distinct.setdefault(run.computation(split), (run, value))
        return dict(distinct.values())

    def estimate(self, split: str, metric: str) -> Estimate | None:
        return Estimate.of(list(self.scores(split, metric).values()))

    def interval(self, split: str, metric: str) -> Interval | None:
        """For its mean. With one run, that covers the evaluation examples alone."""
        samples = {run: run.sample(split, metric) for run in self.scores(split, metric)}
        return _interval(list(samples.items()), split, METRICS[metric].bounds)

    @functools.cached_property
    def measurements(self) -> list[dict[str, Any]]:
        """What the study's lesson found, for the runs that it could measure."""
        return [
            found
            for run in self.runs
            if len(found := study_files.read_measurements(run.folder)) > 1
        ]


@dataclasses.dataclass
class Comparison:
    title: str
    variants: list[Variant]
    metric: str
    baseline: Variant
    chosen: Variant | None = None  # The winner, if that was settled beforehand.
    lesson: str | None = None
    remarks: list[str] = dataclasses.field(default_factory=list)
    _differences: dict[Any, Estimate | None] = dataclasses.field(default_factory=dict, init=False)

    @property
    def score(self) -> MetricInfo:
        return METRICS[self.metric]

    @functools.cached_property
    def parts(self) -> list["Comparison"]:
        """One comparison for each data set, with the baseline's counterpart as its baseline."""
        datasets = collections.defaultdict(list)
        for variant in self.variants:
            datasets[variant.dataset].append(variant)
        if len(datasets) == 1:
            return [self]

        def like(model: Variant, variants: list[Variant]) -> Variant:
            return max(variants, key=lambda v: len(v.columns.items() & model.columns.items()))

        return [
            dataclasses.replace(
                self,
                variants=own,
                baseline=like(self.baseline, own),
                chosen=self.chosen and like(self.chosen, own),
            )
            for own in datasets.values()
        ]

    @property
    def ranked(self) -> list[Variant]:
        """By data set, and then by mean validation score. A mean that lacks runs comes last."""

        def place(variant: Variant) -> tuple[bool, bool, float]:
            if (found := variant.estimate("validation", self.metric)) is None:
                return True, True, 0
            return (
                False,
                not self.is_whole(variant),
                -found.mean if self.score.higher_is_better else found.mean,
            )

        return [variant for part in self.parts for variant in sorted(part.variants, key=place)]

    @property
    def ranks(self) -> dict[Variant, int]:
        """Each whole variant's place on its own data set, from 1."""
        places = (enumerate(part.ranked, 1) for part in self.parts)
        return {v: rank for own in places for rank, v in own if self.is_whole(v)}

    @property
    def winners(self) -> list[Variant]:
        """One for each data set that has a whole best variant; none until every run has ended."""
        if any(variant.pending for variant in self.variants):
            return []
        best = (part.chosen or part.ranked[0] for part in self.parts)
        return [variant for variant in best if self.is_whole(variant)]

    @property
    def splits(self) -> list[str]:
        """Those that have a column of scores."""
        leaks = any(run.leaked for v in self.variants if v.shows_test for run in v.runs)
        return ["validation", "test", CLEAN_TEST] if leaks else ["validation", "test"]

    @property
    def majority_rates(self) -> list[float]:
        """Of each split that is shown, if its classes are imbalanced."""
        results = (
            run.result[split]
            for variant in self.variants
            for split in ("validation", "test")
            for run in variant.scores(split, self.metric)
        )
        return [scores["majority_rate"] for scores in results if scores.get("imbalanced")]

    def baseline_of(self, variant: Variant) -> Variant:
        return next(
            part.baseline for part in self.parts if part.baseline.dataset == variant.dataset
        )

    def is_whole(self, variant: Variant) -> bool:
        return all(run.score("validation", self.metric) is not None for run in variant.runs)

    def plotted(self, variant: Variant, split: str = "validation") -> list[float]:
        """Its runs' scores in a figure's unit; or none, if a line would hide missing ones."""
        scores = variant.scores(split, self.metric).values() if self.is_whole(variant) else []
        return [self.score.unit * score for score in scores]

    def difference(self, variant: Variant, split: str) -> Estimate | None:
        """From the baseline, over runs that share seeds and were scored on the same examples."""
        if (variant, split) not in self._differences:
            self._differences[variant, split] = self._difference(variant, split)
        return self._differences[variant, split]

    def _difference(self, variant: Variant, split: str) -> Estimate | None:
        pairs = [
            (a, b)
            for a, b in self._pairs(variant, split)
            if a.scored_on(split) == b.scored_on(split)
        ]
        gains = [a.result[split][self.metric] - b.result[split][self.metric] for a, b in pairs]
        if len(pairs) == 1 and any(run.seed is not None for run in pairs[0]):
            return Estimate.of(gains)  # One seed says nothing of what another would give.
        samples = []
        for run, other in pairs:
            own, reference = (one.sample(split, self.metric) for one in (run, other))
            samples.append((run, own and reference and own.minus(reference)))
        if all(sample for _, sample in samples):
            bounds: Bounds = "difference" if self.score.bounds == "proportion" else "none"
            return Estimate.of(gains, _interval(samples, split, bounds))
        is_recut = len({str(run.scored_on(split)) for run, _ in pairs}) > 1
        share = pairs[0][0].record["config"]["data"].get(f"{split}_fraction", 0) if is_recut else 0
        return Estimate.of(gains, interval_over_runs(gains, share))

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
        pairs = (pair for variant in self.variants for pair in self._pairs(variant, "validation"))
        if any(a.scored_on("validation") != b.scored_on("validation") for a, b in pairs):
            notes.append(
                "Some variants were validated on other examples than the baseline, so they have no "
                "paired difference, and their ranks compare unlike things."
            )
        if len(self.parts) > 1:
            notes.append(
                f"The runs are on {len(self.parts)} different data sets. Ranks and differences are "
                "within each."
            )
        if CLEAN_TEST in self.splits:
            notes.append(
                f"Up to {max(run.leaked for run in runs):,} test examples have a copy or a group "
                "member in the training data. The clean test leaves them out."
            )
        cautions = (caution for run in runs for caution in run.record.get("cautions", ()))
        return [*notes, *dict.fromkeys(cautions), *self.remarks]

    def _pairs(self, variant: Variant, split: str) -> Iterator[tuple[Run, Run]]:
        """Each of its runs, with each of the baseline's that has the same seeds."""
        if variant is not (baseline := self.baseline_of(variant)):
            own = variant.scores(split, self.metric)
            for other in baseline.scores(split, self.metric):
                yield from ((run, other) for run in own if run.pairs_with(other))


def _interval(
    samples: Sequence[tuple[Run, Sample | None]], split: str, bounds: Bounds
) -> Interval | None:
    """If `data.seed` varies, the runs of each value are averaged: they share their data."""
    by_data = collections.defaultdict(list)
    for run, sample in samples:
        if sample is None:
            return None
        by_data[run.data_seed].append(sample)
    if not by_data:
        return None
    repeats = (
        [mean_of(own) for own in by_data.values()] if len(by_data) > 1 else by_data.popitem()[1]
    )
    crossed = any(run.result[split].get("method") in ("folds", "loo") for run, _ in samples)
    return interval(repeats, bounds, crossed)
