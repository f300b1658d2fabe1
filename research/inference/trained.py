"""A training run as a predictor, and the weights that it keeps for that."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from research.base.config import from_dict
from research.base.devices import cache_compilations
from research.base.errors import UserError
from research.data.normalization import Normalization
from research.inference.predictor import Predictor
from research.models.calling import Tree
from research.runs import checkpoints, own_code
from research.runs.folder import RunFolder
from research.runs.record import Record, hash_code
from research.training.config import TrainConfig
from research.training.network import Network
from research.training.objective import for_scoring


class TrainedPredictor(Predictor):
    """It also has the Flax `model` and its `variables`."""

    def __init__(self, folder: RunFolder, record: Record) -> None:
        super().__init__(folder, record)
        cache_compilations()
        config, targets = _rebuild_config(folder, record), record.get("targets", {})
        saved = read_weights(folder)
        self.model, self.variables = (
            config.model.build(record["model"]["outputs"]),
            saved["variables"],
        )
        normalization = Normalization.from_record(record["preprocessing"])
        self._network = Network(self.model, normalization, record["model"]["evaluation_batch"])
        self._objective = for_scoring(config, len(self.class_names), **targets)
        if config.own_code or not hash_code(("models",)).items() <= record["code"].items():
            self._check_same_model(saved["probe"], saved["answer"])

    def decide(self, batches: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray | None]:
        return self._objective.decide(self._network.outputs(self.variables, batches))

    def embed(self, batches: Iterable[np.ndarray]) -> np.ndarray:
        return self._network.features(self.variables, batches)

    def score(self, batches: Iterable[np.ndarray], labels: np.ndarray) -> dict[str, Any]:
        return self._objective.score(self._network.outputs(self.variables, batches), labels)

    def _check_same_model(self, probe: np.ndarray, answer: np.ndarray) -> None:
        """An edited model may take the old weights without complaint, and mean something else."""
        try:
            now = self._network.outputs(self.variables, [probe])
            same = np.allclose(now, answer, rtol=0, atol=2e-4 * max(np.abs(answer).max(), 1))
        except Exception:  # Weights that no longer fit fail in many ways.
            same = False
        if not same:
            raise UserError(
                f"The model's code has changed since {self.folder.path} was trained, and no longer "
                "gives that run's outputs. Restore the code, or train again with --fresh."
            )


def save_weights(
    folder: RunFolder, network: Network, variables: Tree, shape: tuple[int, ...]
) -> None:
    """With the outputs for some noise, by which a later reader knows that it has the same model."""
    scaling, noise = network.normalization, np.random.default_rng(0).standard_normal((2, *shape))
    probe = np.add(scaling.mean, noise * scaling.std)
    probe = probe.clip(0, 255).astype(np.uint8) if scaling.eight_bit else probe
    arrays = {"variables": variables, "probe": probe, "answer": network.outputs(variables, [probe])}
    checkpoints.write(folder.checkpoints_path / checkpoints.BEST, arrays, {})


def read_weights(folder: RunFolder) -> dict[str, Any]:
    return checkpoints.read(folder.checkpoints_path / checkpoints.BEST)[0]


def _rebuild_config(folder: RunFolder, record: Record) -> TrainConfig:
    """The keys that decide what the outputs are and mean."""
    saved, config = record["config"], TrainConfig()
    from_dict(config, {key: saved[key] for key in ("model", "loss")})
    if saved["model"]["module"] or saved["loss_function"]:
        own = own_code.run_kept_config(folder)
        if hasattr(own, "variant"):  # The file is a study's.
            own = own.variant(record["member"])
        config.loss_function = own.loss_function if saved["loss_function"] else None
        if saved["model"]["module"]:
            config.model = own.model
    return config
