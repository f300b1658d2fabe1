"""A k-NN run as a predictor, from the training rows that it keeps."""

import functools
from collections.abc import Callable, Iterable

import numpy as np

from research.base.devices import cache_compilations
from research.data.stores import rows_at_once
from research.inference.predictor import RunPredictor
from research.knn.index import Index, Neighbors, search_shards
from research.knn.votes import vote_shares
from research.runs import arrays
from research.runs.folder import RunFolder
from research.runs.record import Record
from research.runs.scores import Scored
from research.training import metrics


class NeighborsPredictor(RunPredictor):
    def __init__(self, folder: RunFolder, record: Record) -> None:
        cache_compilations()
        super().__init__(folder, record)
        self._rows, self._labels = (
            arrays.read_array(folder, "rows"),
            arrays.read_array(folder, "labels"),
        )
        self._chosen = folder.read_result()["chosen"]

    def predict_batches(self, batches: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        found = map(self._search, self.encoded(batches))
        distances, rows = map(np.concatenate, zip(*found, strict=True))
        rules = len(self.class_names), self._chosen["vote"], self.config.temperature
        shares = np.concatenate(list(vote_shares(distances, self._labels[rows], *rules)))
        return shares.argmax(axis=1), shares

    def embed(self, batches: Iterable[np.ndarray]) -> np.ndarray:
        return np.concatenate([batch.reshape(len(batch), -1) for batch in self.encoded(batches)])

    def scorer(
        self, batches: Iterable[np.ndarray], labels: np.ndarray
    ) -> Callable[[np.ndarray], Scored]:
        shares = self.predict_batches(batches)[1]

        def score(these: np.ndarray) -> Scored:
            scored = metrics.classification_metrics(
                labels[these], shares[these], shares[these].max(axis=1)
            )
            for part in scored:
                part.pop("top5_accuracy", None)  # Most classes tie at no votes.
            return scored

        return score

    def _search(self, queries: np.ndarray) -> Neighbors:
        k, memory_gb = self._chosen["k"], self.config.data.memory_gb
        if self._rows.nbytes <= memory_gb * 1e9:
            return self._index.search(queries, k)
        size = rows_at_once(self._rows.shape[1:], memory_gb)
        shards = (self._rows[start : start + size] for start in range(0, len(self._rows), size))
        return search_shards(shards, queries, k, self._chosen["metric"])

    @functools.cached_property
    def _index(self) -> Index:
        return Index(self._rows, self._chosen["metric"], reuse=False)
