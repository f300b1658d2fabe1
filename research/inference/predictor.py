"""What every finished run can do, whichever way it learned."""

import abc
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from research.base.errors import UserError
from research.inference.inputs import as_batches
from research.runs.folder import RunFolder
from research.runs.record import Record


class Predictor(abc.ABC):
    """`images` is an array, or a list of arrays, paths or Pillow images of any sizes."""

    def __init__(self, folder: RunFolder, record: Record) -> None:
        self.folder, self.record = folder, record
        self.config = Keys(record["config"])
        self.class_names: list[str] = record["class_names"]  # Empty for regression.
        self.shape: tuple[int, ...] = tuple(record["preprocessing"]["shape"])
        self.dtype: str = record["preprocessing"]["dtype"]

    def __repr__(self) -> str:
        return f"research.load({str(self.folder.path)!r})"

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The lines of metrics.jsonl."""
        return self.folder.read_metrics()

    @property
    def result(self) -> dict[str, Any]:
        return self.folder.read_result()

    def predict(self, images: Any) -> np.ndarray:
        """Each image's class name, or its number under regression."""
        predictions, _ = self.decide(as_batches(images, self.shape, self.dtype))
        return np.array(self.class_names)[predictions] if self.class_names else predictions

    def probabilities(self, images: Any) -> np.ndarray:
        """A column for each of `class_names`."""
        if not self.class_names:
            raise UserError("A regression has no probabilities. Use predict.")
        return np.asarray(self.decide(as_batches(images, self.shape, self.dtype))[1])

    def features(self, images: Any) -> np.ndarray:
        """What the last layer sees; for k-NN, what is compared."""
        return self.embed(as_batches(images, self.shape, self.dtype))

    @abc.abstractmethod
    def decide(self, batches: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray | None]:
        """Class numbers and probabilities, or numbers and None."""

    @abc.abstractmethod
    def embed(self, batches: Iterable[np.ndarray]) -> np.ndarray: ...

    @abc.abstractmethod
    def score(self, batches: Iterable[np.ndarray], labels: np.ndarray) -> dict[str, Any]: ...


def as_columns(
    class_names: Sequence[str], predictions: np.ndarray, probabilities: np.ndarray | None
) -> tuple[list[Any], list[Any]]:
    """The `prediction` and `probability` columns of a CSV file."""
    if probabilities is None:
        return predictions.tolist(), [""] * len(predictions)
    return [class_names[n] for n in predictions], probabilities.max(axis=1).round(6).tolist()


class Keys(dict[str, Any]):
    """A saved config, read as `config.model.name` or as `config["model"]["name"]`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return Keys(self[name]) if isinstance(self[name], Mapping) else self[name]
