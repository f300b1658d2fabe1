"""Objectives: what a model's outputs mean, what training minimises, and how it is scored."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.special
from jaxtyping import Array, Float

from research.base import log
from research.base.errors import UserError, listing
from research.runs.scores import Scored
from research.training import metrics
from research.training.config import TrainConfig

Outputs = Float[Array, "batch outputs"]
Targets = Float[Array, "batch targets"]
Loss = Callable[[Outputs, Targets], Float[Array, " batch"]]


class Objective(Protocol):
    """What the trainer knows of a task."""

    @property
    def method(self) -> str:
        """The model's method that gives the outputs."""

    @property
    def unit(self) -> float:
        """What an output of 1 is in the labels' own units."""

    def encode(self, labels: np.ndarray) -> np.ndarray:
        """The labels as the device holds them."""

    def targets(self, encoded: Array) -> Targets:
        """What outputs are compared with. A mix of two targets is a target."""

    def loss_and_metrics(
        self, outputs: Outputs, targets: Targets
    ) -> dict[str, Float[Array, " batch"]]:
        """For each example, the `loss` to minimise and whatever else is logged in training."""

    def score(self, outputs: np.ndarray, labels: np.ndarray) -> Scored: ...


def squared_error(outputs: Outputs, targets: Targets) -> Float[Array, " batch"]:
    return optax.l2_loss(outputs, targets).sum(axis=1)


def cross_entropy(outputs: Outputs, targets: Targets) -> Float[Array, " batch"]:
    if outputs.shape[1] == 1:
        return optax.sigmoid_binary_cross_entropy(outputs[:, 0], targets[:, 0])
    return optax.softmax_cross_entropy(outputs, targets)


@dataclasses.dataclass(frozen=True)
class Classification:
    """An output for each class; or, for two classes, one output that speaks for the second."""

    classes: int
    loss: Loss = cross_entropy
    smoothing: float = 0.0
    class_weights: tuple[float, ...] | None = None
    method, unit = "__call__", 1.0

    def encode(self, labels: np.ndarray) -> np.ndarray:
        return labels.astype(np.int32)

    def targets(self, encoded: Array) -> Targets:
        return jax.nn.one_hot(encoded, self.classes)

    def loss_and_metrics(self, outputs: Outputs, targets: Targets) -> dict[str, Array]:
        losses = loss_of(self, outputs, optax.smooth_labels(targets, self.smoothing))
        if self.class_weights:
            losses = losses * (targets * np.array(self.class_weights, np.float32)).sum(axis=1)
        if outputs.shape[1] == 1:
            predictions = (outputs[:, 0] > self._threshold).astype(jnp.int32)
        else:
            predictions = outputs.argmax(axis=1)
        return {"loss": losses, "accuracy": predictions == targets.argmax(axis=1)}

    def postprocess(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Predictions, and every class's probability."""
        scores = self._scores(outputs)
        if self.loss is not squared_error:
            return scores.argmax(axis=1), scipy.special.softmax(scores, axis=1)
        # Least squares estimates the probabilities directly, but does not keep them in range.
        shares = np.maximum(scores + (0.5 if outputs.shape[1] == 1 else 0), 1e-12)
        return scores.argmax(axis=1), shares / shares.sum(axis=1, keepdims=True)

    def score(self, outputs: np.ndarray, labels: np.ndarray) -> Scored:
        confidences = self.postprocess(outputs)[1].max(axis=1)
        classes = metrics.classification_metrics(labels, self._scores(outputs), confidences)
        return classes | _plain_loss(self, outputs, labels)

    @property
    def _threshold(self) -> float:
        return 0.5 if self.loss is squared_error else 0.0

    def _scores(self, outputs: np.ndarray) -> np.ndarray:
        outputs = outputs.astype(float)
        if outputs.shape[1] > 1:
            return outputs
        margin = outputs - self._threshold
        return np.hstack([-margin, margin]) * (1 if self.loss is squared_error else 0.5)


@dataclasses.dataclass(frozen=True)
class Regression:
    """The model predicts standardised targets, so that one learning rate suits any unit."""

    mean: float
    unit: float
    loss: Loss = squared_error
    method = "__call__"

    def encode(self, labels: np.ndarray) -> np.ndarray:
        return ((labels - self.mean) / self.unit).astype(np.float32)

    def targets(self, encoded: Array) -> Targets:
        return encoded[:, None]

    def loss_and_metrics(self, outputs: Outputs, targets: Targets) -> dict[str, Array]:
        return {"loss": self.loss(outputs, targets)}

    def postprocess(self, outputs: np.ndarray) -> tuple[np.ndarray, None]:
        return self.mean + self.unit * outputs[:, 0].astype(float), None

    def score(self, outputs: np.ndarray, labels: np.ndarray) -> Scored:
        hyperparams = metrics.regression_metrics(labels, self.postprocess(outputs)[0])
        return hyperparams | _plain_loss(self, outputs, labels)


@dataclasses.dataclass(frozen=True)
class NextPixel:
    """The outputs are each pixel's log-likelihood, in nats. The labels play no part."""

    method, unit = "log_likelihoods", 1.0

    def encode(self, labels: np.ndarray) -> np.ndarray:
        return np.zeros(len(labels), np.float32)

    def targets(self, encoded: Array) -> Targets:
        return encoded[:, None]

    def loss_and_metrics(self, outputs: Outputs, targets: Targets) -> dict[str, Array]:
        return {"loss": -outputs.mean(axis=1)}

    def score(self, outputs: np.ndarray, labels: np.ndarray) -> Scored:
        return Scored.mean("loss", -outputs.mean(axis=1)) | Scored({"count": len(outputs)}, {})


def loss_of(objective: Classification | Regression, outputs: Outputs, targets: Targets) -> Array:
    """A lone output meets only the second class's target, so that nothing broadcasts."""
    return objective.loss(outputs, targets[:, -outputs.shape[1] :])


def _plain_loss(
    objective: Classification | Regression, outputs: np.ndarray, labels: np.ndarray
) -> Scored:
    """Without smoothing, class weights or penalties, so that recipes can be compared."""
    losses = np.asarray(_losses(objective, outputs, objective.encode(labels)))
    return Scored.mean("loss", losses) | Scored({"count": len(labels)}, {})


@jax.jit(static_argnums=0)
def _losses(objective: Classification | Regression, outputs: Outputs, encoded: Array) -> Array:
    return loss_of(objective, outputs, objective.targets(encoded))


def for_scoring(
    config: TrainConfig, classes: int, mean: float = 0, std: float = 1
) -> Classification | Regression:
    """With no classes, regression on targets of this mean and standard deviation."""
    if classes:
        named = squared_error if config.loss == "squared" else cross_entropy
        return Classification(classes, config.loss_function or named)
    return Regression(mean, std, config.loss_function or squared_error)


def for_training(
    config: TrainConfig, class_names: Sequence[str], labels: np.ndarray
) -> Classification | Regression:
    mean, unit = float(labels.mean()), float(labels.std()) or 1.0
    objective = for_scoring(config, len(class_names), mean, unit)
    if isinstance(objective, Classification):
        weights = _class_weights(config.class_weights, class_names, labels)
        return dataclasses.replace(
            objective, smoothing=config.label_smoothing, class_weights=weights
        )
    for key, needs_classes in (
        ("loss", config.loss == "cross_entropy"),
        ("class_weights", config.class_weights),
        ("best_by", config.best_by not in ("auto", "loss", "last")),
    ):
        if needs_classes:
            raise UserError(
                f"These labels are numbers, but {key} is set for classes. "
                "Unset it, or set data.target=class."
            )
    if config.label_smoothing:  # The shipped recipes have it.
        log.detail("label_smoothing has no effect, since these labels are numbers.")
    return objective


def check_outputs(objective: Classification | Regression, shape: tuple[int, ...]) -> None:
    """That a model's outputs, and the loss of them, have the shapes that the labels need."""
    classes = objective.classes if isinstance(objective, Classification) else 1
    if shape != (classes,) and (shape, classes) != ((1,), 2):
        wanted = f"{classes} classes need" if classes > 1 else "regression needs"
        raise UserError(f"The model gives {shape} for an example, but {wanted} {(classes,)}.")
    outputs = targets = jax.ShapeDtypeStruct((3, *shape), jnp.float32)
    try:
        losses = jax.eval_shape(objective.loss, outputs, targets)
    except Exception as error:  # The function is the user's.
        raise UserError(
            f"loss_function fails on outputs {outputs.shape} and targets {targets.shape}: "
            + str(error).partition("\n")[0]
        ) from None
    if (found := getattr(losses, "shape", None)) != (3,):
        raise UserError(
            f"loss_function must give a value for each example: (3,) here, not {found}."
        )


def _class_weights(
    given: tuple[str, ...] | None, names: Sequence[str], labels: np.ndarray
) -> tuple[float, ...] | None:
    if given is None:
        return None
    if given == ("balanced",):
        counts = np.bincount(labels, minlength=len(names))
        return tuple((len(labels) / np.count_nonzero(counts) / np.maximum(counts, 1)).tolist())
    try:
        weights = tuple(map(float, given))
    except ValueError:
        weights = ()
    if (
        len(weights) != len(names)
        or not all(0 <= w < math.inf for w in weights)
        or not any(weights)
    ):
        raise UserError(
            f"class_weights must be `balanced`, or {len(names)} numbers from 0 up, for "
            f"{listing(names)} in that order. It is {','.join(given)}."
        )
    return weights
