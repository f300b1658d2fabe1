"""k-NN as a scikit-learn estimator."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from research.knn.distances import Metric
from research.knn.index import Index, Neighbors
from research.knn.inputs import check_k, check_same_shape
from research.knn.votes import TEMPERATURE, Vote, check_vote, vote_shares


class KNNClassifier(ClassifierMixin, BaseEstimator):
    """An exact k-nearest-neighbour classifier. Rows of `X` are vectors or images.

    Args:
        k: How many neighbours vote. 1 gives the nearest-neighbour classifier.
        metric: "l1", "l2" or "cosine".
        vote: "majority", "weighted" (1 / distance) or "softmax" (exp(similarity / temperature)).
        temperature: Used by the softmax vote.
    """

    def __init__(
        self,
        k: int = 5,
        metric: Metric = "l2",
        vote: Vote = "majority",
        temperature: float = TEMPERATURE,
    ) -> None:
        self.k = k
        self.metric = metric
        self.vote = vote
        self.temperature = temperature

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Stores a copy of the rows `X`, of shape (rows, ...), and their labels `y`."""
        check_vote(self.vote, self.temperature)
        rows, labels = self._validate(X, y=y)
        check_classification_targets(labels)
        check_k(self.k, len(rows), f"training rows (n_samples={len(rows)})")
        self.index_ = Index(rows.reshape(len(rows), *_image_shape(X) or [-1]), self.metric)
        self.classes_, self.labels_ = np.unique(labels, return_inverse=True)
        return self

    def kneighbors(self, X: ArrayLike, k: int | None = None) -> Neighbors:
        """The distances and training row numbers of each query's neighbours, nearest first."""
        check_is_fitted(self)
        if shape := _image_shape(X):
            check_same_shape(self.index_.shape[1:], shape, ("train", "X"))
        return self.index_.search(self._validate(X, reset=False), self.k if k is None else k)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Each class's share of the votes, in the order of `classes_`."""
        check_vote(self.vote, self.temperature)
        found = self.kneighbors(X)
        labels = self.labels_[found.indices]
        batches = vote_shares(
            found.distances, labels, len(self.classes_), self.vote, self.temperature
        )
        return np.concatenate(list(batches))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The label with the most votes for each row of `X`."""
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _validate(self, X: Any, **options: Any) -> Any:
        if str(getattr(X, "dtype", "")) == "bfloat16":  # scikit-learn takes it for text.
            X = np.asarray(X, np.float32)
        if shape := _image_shape(X):
            X = np.reshape(X, (len(X), math.prod(shape)))
        # The index looks for NaN itself, and names the row.
        return validate_data(self, X, ensure_all_finite=False, **options)


def _image_shape(X: Any) -> tuple[int, ...] | None:
    """The shape of a row, if it has more than one axis."""
    is_list = isinstance(X, list | tuple) and len(X) > 0
    shape = np.shape(X[0]) if is_list else getattr(X, "shape", ())[1:]
    return tuple(shape) if len(shape) > 1 else None
