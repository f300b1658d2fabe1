"""The k-NN experiment: choose on validation data, then score the test split once."""

import operator
from typing import Any, NamedTuple

import numpy as np

from research.base.errors import UserError
from research.base.progress import progress, say
from research.data.dataset import Dataset, Split, load_dataset
from research.experiments.configs import KNNExperiment
from research.experiments.neighbors import find_neighbors
from research.knn.index import Neighbors
from research.knn.inputs import check_k
from research.knn.selection import Candidate, Score, score_candidates, without_self
from research.knn.votes import elect
from research.reports.knn import write_report
from research.reports.pictures import thumbnails
from research.runs.claim import Destination
from research.runs.folder import RunFolder
from research.runs.record import make_record

_CODE = ("data", "knn", "experiments/knn", "experiments/neighbors")
# The report shows this many right answers and this many wrong, each with this many neighbours.
_SHOWN = 8


class Validation(NamedTuple):
    method: str
    rounds: list[tuple[Split, Split]]  # Rows to fit on, and queries to score.


def dry_run(config: KNNExperiment) -> str:
    data, validation = _prepare(config)
    method = f", by validation={validation.method}" if validation else ""
    return f"k-NN would compare {config.candidates} settings on {len(data.train):,} rows{method}."


def run(config: KNNExperiment, destination: Destination) -> RunFolder:
    destination.check()
    data, validation = _prepare(config)
    with destination.claim(make_record("knn", config, data.describe(), _CODE)) as folder:
        if folder.finished:
            say(f"{folder.path} is already finished. Add --fresh to run it again.")
            return folder
        chosen = Candidate(config.metric[0], config.vote[0], config.k[0])
        scores, validated = [], {}
        if validation is not None:
            scores = _validate(config, data, validation)
            best = max(scores, key=operator.attrgetter("accuracy"))  # The first of equals.
            chosen = best.candidate
            validated = {
                "accuracy": best.accuracy,
                "count": best.count,
                "method": validation.method,
            }
        tested = _test(config, data, chosen, folder)
        train = data.train
        folder.write_array("rows", len(train), train.batches(min(data.batch_limit, 1024)))
        folder.write_array("labels", len(train), [train.labels])
        folder.write_array("seen", len(seen := data.seen()), [seen])
        lines = [{"split": "validation", **score.as_dict()} for score in scores]
        folder.write_metrics([*lines, {"split": "test", **chosen._asdict(), **tested}])
        result = {"chosen": chosen._asdict(), "validation": validated, "test": tested}
        write_report(folder, result)
        folder.write_result(result)
    return folder


def _prepare(config: KNNExperiment) -> tuple[Dataset, Validation | None]:
    data = load_dataset(config.data)
    if not data.class_names:
        raise UserError(
            "k-NN needs classes, but these labels are numbers with fractions. "
            "Set data.target=class if they do name classes."
        )
    check_k(max(config.k), len(data.train), "training examples")
    return data, _plan_validation(config, data)


def _plan_validation(config: KNNExperiment, data: Dataset) -> Validation | None:
    """Checks that every candidate can be scored, before any search starts."""
    method, train = config.validation, data.train
    if method == "auto":
        if config.candidates == 1:
            return None
        method = "folds" if data.validation is None else "split"
    if method == "loo":
        if any(train.groups):
            raise UserError("Leave-one-out would leak within groups. Set validation=folds.")
        check_k(max(config.k), len(train) - 1, "examples that leave-one-out fits on")
        return Validation(method, [(train, train)])
    if method == "folds":
        folds = data.folds(config.folds)
        rounds = [(train.take(folds != f), train.take(folds == f)) for f in range(config.folds)]
    else:
        rounds = [data.hold_out()]
    fewest = min(len(rows) for rows, _ in rounds)
    check_k(max(config.k), fewest, f"examples left to fit on with validation={method}")
    return Validation(method, rounds)


def _validate(config: KNNExperiment, data: Dataset, validation: Validation) -> list[Score]:
    leave_one_out = validation.method == "loo"
    depth = max(config.k) + leave_one_out
    labels = np.concatenate([queries.labels for _, queries in validation.rounds])
    sizes = [len(queries) for _, queries in validation.rounds]
    folds = np.repeat(np.arange(len(sizes)), sizes)
    scores: list[Score] = []
    for metric in config.metric:
        distances, voters = [], []
        with progress(f"Validating {metric}", len(labels)) as advance:
            for rows, queries in validation.rounds:
                found = find_neighbors(rows, queries, depth, metric, data.batch_limit, advance)
                found = without_self(found) if leave_one_out else found
                distances.append(found.distances)
                voters.append(rows.labels[found.indices])
        scores += score_candidates(
            np.concatenate(distances), np.concatenate(voters), labels, folds, metric, config
        )
    return scores


def _test(
    config: KNNExperiment, data: Dataset, chosen: Candidate, folder: RunFolder
) -> dict[str, Any]:
    train, test, names = data.train, data.test, data.class_names
    with progress("Testing", len(test)) as advance:
        found = find_neighbors(train, test, chosen.k, chosen.metric, data.batch_limit, advance)
    voters = train.labels[found.indices]
    predictions, shares = elect(
        found.distances, voters, len(names), chosen.vote, config.temperature
    )
    folder.write_predictions(
        (example, names[label], names[prediction], round(float(share), 6))
        for example, label, prediction, share in zip(
            test.names, test.labels, predictions, shares, strict=True
        )
    )
    folder.write_exhibits(_exhibits(data, found, predictions))
    correct = int(np.count_nonzero(predictions == test.labels))
    return {"accuracy": correct / len(test), "correct": correct, "count": len(test)}


def _exhibits(data: Dataset, found: Neighbors, predictions: np.ndarray) -> dict[str, Any]:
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
        "images": thumbnails(queries.batches(1)),
        "neighbor_distances": found.distances[shown, :_SHOWN],
        "neighbor_labels": neighbors.labels,
        "neighbor_names": neighbors.names.astype(str),
        "neighbor_images": thumbnails(neighbors.batches(1)),
    }
