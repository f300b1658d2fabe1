"""The k-NN experiment: choose on validation data, then score the test split once."""

import operator
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from research.base import devices
from research.base.errors import UserError
from research.base.progress import progress
from research.data.dataset import Dataset
from research.data.split import Split
from research.experiments.configs import KNNExperiment
from research.experiments.neighbors import find_neighbors, leave_one_out
from research.experiments.shared import Shared
from research.knn.distances import Metric
from research.knn.index import Neighbors
from research.knn.inputs import check_k
from research.knn.selection import Candidate, CandidateScore, score_candidates
from research.knn.votes import predict_classes
from research.reports.pictures import thumbnails
from research.runs import arrays, metrics_file
from research.runs.folder import RunFolder
from research.runs.record import make_record
from research.runs.scores import Metrics, for_the_log, with_intervals
from research.training.coroutines import TrainCoroutine
from research.training.metrics import accuracy_metrics

# The report shows this many right answers and this many wrong, each with this many neighbours.
_SHOWN = 8


class Validation(NamedTuple):
    method: str
    rounds: list[tuple[Split, Split]]  # Rows to fit on, and queries to score.
    most_k: int


class KNNJob:
    stack: tuple[Hashable, int] = (None, 1)

    def __init__(self, config: KNNExperiment, shared: Shared, in_study: bool) -> None:
        self._config, self._shared, self._in_study, data = config, shared, in_study, shared.data
        if not data.class_names:
            raise UserError(
                "k-NN needs classes, but these labels are numbers with fractions. "
                "Set data.target=class if they do name classes."
            )
        devices.cache_compilations()
        in_integers = data.train.store.dtype == np.uint8 and "cosine" not in config.metric
        precision = f"exact distances in {'integers' if in_integers else 'float64'}"
        self.hardware = devices.describe(devices.make_mesh(), config.with_features(precision))
        check_k(max(config.k), len(data.train), "training examples")
        # A study ranks its members, so even a lone setting is validated there.
        chooses = in_study or config.candidates > 1 or config.validation != "auto"
        self._validation = _plan_validation(config, shared) if chooses else None
        queries = [queries for _, queries in self._validation.rounds] if self._validation else []
        self.record = make_record(
            "knn",
            config,
            shared.describe(*queries),
            [__name__],
            pretrained_hashes=shared.pretrained_hashes,
        )

    def describe(self) -> str:
        method = f", by validation={self._validation.method}" if self._validation else ""
        rows = len(self._shared.data.train)
        return f"k-NN would compare {self._config.candidates} settings on {rows:,} rows{method}."

    def fit(self, folder: RunFolder) -> TrainCoroutine[dict[str, Any]]:
        yield from ()
        self._keep_rows(folder)
        config, scores, validated = self._config, [], {}
        chosen = Candidate(config.metric[0], config.vote[0], config.k[0])
        if validation := self._validation:
            scores = [
                score for metric in config.metric for score in self._scores(validation, metric)
            ]
            best = max(scores, key=operator.attrgetter("accuracy"))  # The first of equals.
            chosen = best.candidate
            validated = self._validate(validation, chosen, folder)
        lines = [{"split": "validation", **score.as_dict()} for score in scores]
        metrics_file.write_metrics(folder, lines)
        return {"chosen": chosen._asdict(), "validation": validated}

    def test(self, folder: RunFolder, result: dict[str, Any]) -> dict[str, Any]:
        tested = _test(self._config, self._shared, Candidate(**result["chosen"]), folder)
        metrics_file.write_test_metrics(
            folder, {"split": "test", **result["chosen"], **for_the_log(tested)}
        )
        return tested

    def _validate(self, validation: Validation, chosen: Candidate, folder: RunFolder) -> Metrics:
        queries = Split.joined([queries for _, queries in validation.rounds])
        classes, temperature = len(self._shared.data.class_names), self._config.temperature
        distances, voters = self._neighbors(validation, chosen.metric)
        predictions, _ = predict_classes(
            distances, voters, classes, chosen.vote, temperature, chosen.k
        )
        scored = accuracy_metrics(queries.labels, predictions, classes)
        crossed = validation.method != "split"
        metrics, samples = with_intervals(scored, queries.labels, queries.cluster_ids(), crossed)
        arrays.write_influences(folder, "validation", samples)
        return metrics | {"method": validation.method}

    def _neighbors(self, validation: Validation, metric: Metric) -> tuple[np.ndarray, np.ndarray]:
        config, data, k = self._config, self._shared.data, max(self._config.k)
        # One search, a little deeper, serves a study's other values of k.
        depth = min(max(32, 1 << k.bit_length()), validation.most_k) if self._in_study else k
        key = "neighbors", metric, validation.method, config.folds, depth
        distances, voters = self._shared.get_or_create(
            key, lambda: _search(data, validation, metric, depth)
        )
        return distances[:, :k], voters[:, :k]

    def _scores(self, validation: Validation, metric: Metric) -> Iterator[CandidateScore]:
        distances, voters = self._neighbors(validation, metric)
        labels = np.concatenate([queries.labels for _, queries in validation.rounds])
        sizes = [len(queries) for _, queries in validation.rounds]
        folds = np.repeat(np.arange(len(sizes)), sizes)
        return score_candidates(distances, voters, labels, folds, metric, self._config)

    def _keep_rows(self, folder: RunFolder) -> None:
        data, train = self._shared.data, self._shared.data.train

        def write_rows() -> RunFolder:
            arrays.write_array(
                folder, "rows", len(train), train.batches(min(data.batch_limit, 1024))
            )
            return folder

        first = self._shared.get_or_create("rows", write_rows)
        if first != folder and not all(
            arrays.link(folder, f"rows.{end}", first) for end in ("npy", "checksum")
        ):
            write_rows()
        arrays.write_array(folder, "labels", len(train), [train.labels])
        self._shared.keep_inputs(folder)


def _plan_validation(config: KNNExperiment, shared: Shared) -> Validation:
    """Checks that every candidate can be scored, before any search starts."""
    method, data, train = config.validation, shared.data, shared.data.train
    if method == "auto":
        method = "folds" if data.validation is None else "split"
    if method == "loo":
        fewest = len(train) - int(np.bincount(train.units()).max())
        check_k(max(config.k), fewest, "examples that leave-one-out fits on")
        queries = shared.get_or_create("left out", lambda: train.take(data.may_validate()))
        return Validation(method, [(train, queries)], fewest)

    def by_folds() -> list[tuple[Split, Split]]:
        folds, allowed = data.folds(config.folds), data.may_validate()
        return [
            (train.take(folds != f), train.take((folds == f) & allowed))
            for f in np.unique(folds[allowed])
        ]

    rounds = (
        shared.get_or_create(("folds", config.folds), by_folds)
        if method == "folds"
        else [shared.hold_out()]
    )
    fewest = min(len(rows) for rows, _ in rounds)
    check_k(max(config.k), fewest, f"examples left to fit on with validation={method}")
    return Validation(method, rounds, fewest)


def _search(
    data: Dataset, validation: Validation, metric: Metric, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """The distances and labels of each validation query's neighbours."""
    find, distances, voters = (
        leave_one_out if validation.method == "loo" else find_neighbors,
        [],
        [],
    )
    with progress(f"Validating {metric}", sum(len(q) for _, q in validation.rounds)) as advance:
        for rows, queries in validation.rounds:
            found = find(rows, queries, k, metric, data.batch_limit, advance)
            distances.append(found.distances)
            voters.append(rows.labels[found.indices])
    return np.concatenate(distances), np.concatenate(voters)


def _test(
    config: KNNExperiment, shared: Shared, chosen: Candidate, folder: RunFolder
) -> dict[str, Any]:
    data = shared.data
    train, test, names = data.train, data.test, data.class_names
    with progress("Testing", len(test)) as advance:
        found = find_neighbors(train, test, chosen.k, chosen.metric, data.batch_limit, advance)
    voters = train.labels[found.indices]
    predictions, shares = predict_classes(
        found.distances, voters, len(names), chosen.vote, config.temperature
    )
    folder.write_predictions(
        (example, names[label], names[prediction], round(float(share), 6))
        for example, label, prediction, share in zip(
            test.names, test.labels, predictions, shares, strict=True
        )
    )
    arrays.write_artifacts(folder, _artifacts(data, found, predictions))
    return shared.score_test(
        folder, lambda these: accuracy_metrics(test.labels[these], predictions[these], len(names))
    )


def _artifacts(data: Dataset, found: Neighbors, predictions: np.ndarray) -> dict[str, Any]:
    """The test answers, and a random few test examples with their neighbours."""
    train, test = data.train, data.test
    order = np.random.default_rng(data.config.seed).permutation(len(test))
    right = (predictions == test.labels)[order]
    shown = np.concatenate([order[right][:_SHOWN], order[~right][:_SHOWN]])
    queries, neighbors = test.take(shown), train.take(found.indices[shown, :_SHOWN].ravel())
    return {
        "labels": test.labels,
        "predictions": predictions,
        "shown": shown,
        "names": queries.names.astype(str),
        "images": thumbnails(queries.images.batches(1)),
        "neighbor_distances": found.distances[shown, :_SHOWN],
        "neighbor_labels": neighbors.labels,
        "neighbor_names": neighbors.names.astype(str),
        "neighbor_images": thumbnails(neighbors.images.batches(1)),
    }
