"""A network as a predictor: a training run's, or one with pretrained weights."""

from collections.abc import Callable, Iterable

import numpy as np

from research.base.devices import prepare_for_models
from research.base.errors import UserError
from research.inference.predictor import Predictor, RunPredictor
from research.models.summary import summarize
from research.pretrained import from_runs
from research.pretrained.model import Pretrained
from research.runs.folder import RunFolder
from research.runs.record import Record
from research.runs.scores import Scored
from research.training.config import TrainConfig
from research.training.inference_runner import InferenceRunner
from research.training.objective import Classification, Regression, for_scoring
from research.training.plan import evaluation_batch


class NetworkPredictor(Predictor):
    """It also has the Flax `model` and its `variables`."""

    def __init__(
        self, loaded: Pretrained, batch: int | None = None, own_loss: Callable | None = None
    ) -> None:
        prepare_for_models()
        self.preprocessor, self.class_names, self._loaded = (
            loaded.preprocessor,
            loaded.class_names,
            loaded,
        )
        self.model, self.variables, self._own_loss = loaded.model, loaded.variables, own_loss
        batch = batch or evaluation_batch(summarize(loaded.model, loaded.preprocessor.shape))
        self._runner = InferenceRunner(loaded.model, loaded.normalization, batch)
        self.batch = self._runner.batch

    def __repr__(self) -> str:
        return f"research.load(pretrained={self._loaded.name!r})"

    def check_predicts(self) -> None:
        head, name = self._loaded.head, self._loaded.name
        if not head.outputs or head.loss == "other":
            lack = "a head that is no choice of one class" if head.outputs else "no head"
            raise UserError(
                f"{name} has {lack}, so it predicts nothing. It gives features, as --embeddings "
                "writes them and --config.features uses them."
            )

    def predict_batches(
        self, batches: Iterable[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray | None]:
        return self._objective().postprocess(
            self._runner.outputs(self.variables, self.encoded(batches))
        )

    def embed(self, batches: Iterable[np.ndarray]) -> np.ndarray:
        if self._loaded.architecture.is_linear and self.preprocessor != self._loaded.preprocessor:
            return np.concatenate(list(self.encoded(batches)))
        return self._runner.features(self.variables, self.encoded(batches))

    def scorer(
        self, batches: Iterable[np.ndarray], labels: np.ndarray
    ) -> Callable[[np.ndarray], Scored]:
        outputs = self._runner.outputs(self.variables, self.encoded(batches))
        objective = self._objective()
        return lambda these: objective.score(outputs[these], labels[these])

    def _objective(self) -> Classification | Regression:
        self.check_predicts()
        head = self._loaded.head
        config = TrainConfig(loss=head.loss, loss_function=self._own_loss)  # type: ignore[arg-type]
        return for_scoring(config, len(head.class_names), **head.targets)


class TrainedPredictor(RunPredictor, NetworkPredictor):
    def __init__(self, folder: RunFolder, record: Record) -> None:
        has_loss = record["config"]["loss_function"]
        own_loss = from_runs.kept_config(folder, record).loss_function if has_loss else None
        network, batch = from_runs.read_network(folder, record), record["model"]["evaluation_batch"]
        NetworkPredictor.__init__(self, network, batch, own_loss)
        RunPredictor.__init__(self, folder, record)
