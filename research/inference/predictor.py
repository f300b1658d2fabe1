"""What every finished run or pretrained model can do, whichever way it learned."""

import abc
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from research.base.errors import UserError
from research.data.preprocessor import Preprocessor
from research.runs import metrics_file
from research.runs.folder import RunFolder
from research.runs.record import Record
from research.runs.scores import Metrics, Scored


class Predictor(abc.ABC):
    """A model with its preprocessing.

    `images` is one image, an array of shape (count, height, width, channels), or a list of arrays,
    paths or Pillow images of any sizes.
    """

    preprocessor: Preprocessor
    class_names: list[str]  # Empty for regression.
    batch = 1  # Images are padded to a multiple of this.

    def predict(self, images: Any) -> np.ndarray:
        """Returns an array of shape (count,): class names or, for regression, numbers."""
        predictions, _ = self.predict_batches(self.preprocessor.batches(images))
        return np.array(self.class_names)[predictions] if self.class_names else predictions

    def probabilities(self, images: Any) -> np.ndarray:
        """Returns an array of shape (count, classes), in the order of `class_names`."""
        self.check_predicts()
        if not self.class_names:
            raise UserError("A regression has no probabilities. Use predict.")
        return np.asarray(self.predict_batches(self.preprocessor.batches(images))[1])

    def features(self, images: Any) -> np.ndarray:
        """Returns an array of shape (count, width): the head's inputs, or what k-NN compares."""
        return self.embed(self.preprocessor.batches(images))

    def check_predicts(self) -> None:  # noqa: B027
        """Refuses if it has only features to give."""

    def encoded(self, batches: Iterable[np.ndarray]) -> Iterable[np.ndarray]:
        """Images in its preprocessor, as what it learned from."""
        return batches

    @abc.abstractmethod
    def predict_batches(
        self, batches: Iterable[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Class numbers and probabilities, or numbers and None."""

    @abc.abstractmethod
    def embed(self, batches: Iterable[np.ndarray]) -> np.ndarray: ...

    @abc.abstractmethod
    def scorer(
        self, batches: Iterable[np.ndarray], labels: np.ndarray
    ) -> Callable[[np.ndarray], Scored]:
        """Runs the model, and returns a function from a mask of the examples to their scores."""

    def score(self, batches: Iterable[np.ndarray], labels: np.ndarray) -> Metrics:
        return self.scorer(batches, labels)(np.ones(len(labels), bool)).metrics


class RunPredictor(Predictor):
    def __init__(self, folder: RunFolder, record: Record) -> None:
        self.folder, self.record, self.config = folder, record, SavedConfig(record["config"])
        self.preprocessor = Preprocessor.from_record(record["preprocessing"])
        self.class_names, self._extractor = record["class_names"], None
        if self.config.features:  # These are slow to import, and k-NN on pixels needs neither.
            from research.inference.extractor import Extractor
            from research.pretrained.from_runs import read_backbone

            self._extractor = Extractor(
                read_backbone(folder, record), self.config.features_precision
            )

    def __repr__(self) -> str:
        return f"research.load({str(self.folder.path)!r})"

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The lines of metrics.jsonl."""
        return metrics_file.read_metrics(self.folder)

    @property
    def result(self) -> dict[str, Any]:
        return self.folder.read_result()

    def encoded(self, batches: Iterable[np.ndarray]) -> Iterable[np.ndarray]:
        return [self._extractor(batches)] if self._extractor else batches


def as_columns(
    class_names: Sequence[str], predictions: np.ndarray, probabilities: np.ndarray | None
) -> tuple[list[Any], list[Any]]:
    """The `prediction` and `probability` columns of a CSV file."""
    if probabilities is None:
        return predictions.tolist(), [""] * len(predictions)
    return [class_names[n] for n in predictions], probabilities.max(axis=1).round(6).tolist()


class SavedConfig(dict[str, Any]):
    """A saved config, read as `config.model.name` or as `config["model"]["name"]`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return SavedConfig(self[name]) if isinstance(self[name], Mapping) else self[name]
