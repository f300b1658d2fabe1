"""The training experiment: fit, choose a checkpoint on validation data, then test it once."""

import contextlib
import functools
from collections.abc import Callable, Hashable
from typing import Any

from jaxtyping import Array

from research.base import hosts
from research.base.progress import remark
from research.data.dataset import Split
from research.experiments.configs import TrainExperiment
from research.experiments.exhibits import exhibits
from research.experiments.probing import with_best_probe
from research.experiments.setup import Setup
from research.experiments.shared import Shared
from research.inference.predictor import as_columns
from research.models.calling import Tree
from research.pretrained.probe import answer_probe
from research.runs import own_code
from research.runs.checkpoints import Checkpoints, read_best, write_best
from research.runs.folder import RunFolder
from research.runs.journal import Journal
from research.runs.record import make_record
from research.training.driving import Work
from research.training.learner import DivergedError
from research.training.loop import Loop, Outcome
from research.training.metrics import Metrics
from research.training.plan import stack_size

_CODE = (
    "data",
    "models",
    "training",
    *(f"experiments/{name}" for name in ("train", "setup", "starting", "probing")),
)
# The training split's own score is taken on this many examples, or as many as these multiply-adds
# allow; but on no fewer than validation has.
_SCORED_FROM_TRAINING, _FLOPS_TO_SCORE = 5000, 5e11


class TrainJob:
    def __init__(
        self,
        config: TrainExperiment,
        shared: Shared,
        sources: own_code.Sources,
        member: str | None,
        alone: bool = False,
    ) -> None:
        """A `member` of a study is one of many runs, unless it is `alone`."""
        train, self._validation = shared.hold_out()
        self._config, self._alone = config, alone or member is None
        self._sources = sources if config.own_code else {}
        # The first is validated and the final one is tested. They differ if there is a refit.
        self.first = self._final = Setup.of(config, shared, train)
        if config.optimizer.name == "lbfgs" and shared.data.validation is None:
            self._final = Setup.of(config, shared, shared.data.train)
        described = self._final.describe(self._validation) | (
            {} if member is None else {"member": member}
        )
        self.record = make_record(
            "train",
            config,
            described,
            _CODE,
            own_code.deciding(sources, config.own_code),
            shared.borrowed_code,
        )
        size = (
            1
            if self.first.streams
            else stack_size(config, self.first.outline, self.first.plan.splitting)
        )
        self.stack: tuple[Hashable, int] = (
            (self.first.program_key, config.steps, config.epochs),
            size,
        )

    def describe(self) -> str:
        return self.first.outline.table()

    def fit(self, folder: RunFolder) -> Work[dict[str, Any]]:
        remark(f"{self.describe()}\nTraining in {folder.path}")
        own_code.keep(folder, self._sources)
        folder.write_divergence(None)
        final, data = self._final, self._final.data
        try:
            with contextlib.closing(Journal(folder, data.class_names)) as journal:
                result, outcome = yield from self._train(folder, journal)
        except DivergedError as error:
            folder.write_divergence(error.step)
            raise
        answer = answer_probe(final.model, outcome.variables, data.test.store.shape)
        write_best(folder, outcome.variables, answer)
        final.shared.keep_inputs(folder)
        folder.write_cost(
            {
                "training_seconds": outcome.seconds,
                "devices": [device.device_kind for device in final.plan.splitting.mesh.devices],
                "precision": "bfloat16" if final.plan.bfloat16 else "float32",
            }
        )
        return result

    def test(self, folder: RunFolder, result: dict[str, Any]) -> Metrics:
        setup, variables = self._final, hosts.by_leader(lambda: read_best(folder))["variables"]
        names, test, network = setup.data.class_names, setup.data.test, setup.network()
        outputs = network.outputs_for(variables, test)
        predictions, probabilities = setup.objective.decide(outputs)
        labels = [names[number] for number in test.labels] if names else test.labels.tolist()
        columns = as_columns(names, predictions, probabilities)
        folder.write_predictions(zip(test.names, labels, *columns, strict=True))
        folder.write_exhibits(exhibits(setup, network, variables, predictions, probabilities))
        scores = setup.objective.score(outputs, test.labels) | _of_pixels(setup, test, variables)
        with contextlib.closing(Journal(folder, names)) as journal:
            journal.add_test({"split": "test", "step": result["chosen"]["step"], **scores})
        return scores

    def _train(self, folder: RunFolder, journal: Journal) -> Work[tuple[dict[str, Any], Outcome]]:
        config, first, path = self._config, self.first, folder.checkpoints_path
        # A convex model is its objective's optimum, so it has no earlier checkpoint to prefer.
        solved = config.optimizer.name == "lbfgs"
        loop = functools.partial(Loop, config=config, journal=journal, saves_ends=self._alone)
        validate, rank = functools.partial(_score, first, self._validation), rank_by(first)
        judging: dict[str, Any] = {"validate": validate, "rank": None if solved else rank}
        if generative := config.loss == "next_pixel":
            by_pixels = functools.partial(_pixel_scores, first, self._validation)
            judging = {"validate": by_pixels, "rank": _lowest_loss, "loss_name": "pixel_loss"}
        outcome = yield from loop(first.learner(), checkpoints=Checkpoints(path), **judging).run()
        probed = {}
        if generative:
            outcome.variables, probed["probe"] = with_best_probe(
                first, self._validation, outcome.variables, rank
            )
            outcome.validation = validate(outcome.variables)
        affordable = min(_SCORED_FROM_TRAINING, int(_FLOPS_TO_SCORE / max(first.outline.flops, 1)))
        few = first.train.spread(max(affordable, len(self._validation)))
        scores = {"train": _score(first, few, outcome.variables), "validation": outcome.validation}
        if self._final is not first:
            remark("Fitting again, with the validation examples too.")
            learner, seconds = self._final.learner(outcome.variables), outcome.seconds
            refit = loop(learner, checkpoints=Checkpoints(path / "refit"), split="refit")
            outcome = yield from refit.run(outcome.lines)
            outcome.seconds += seconds
        chosen = _solution(config, outcome) if solved else {"step": outcome.step}
        return {"chosen": chosen, **probed, **scores}, outcome


def _lowest_loss(scores: Metrics) -> float:
    return -scores["loss"]


def rank_by(setup: Setup) -> Callable[[Metrics], Any]:
    """The higher, the better."""
    if setup.config.best_by == "loss" or not setup.data.class_names:
        return _lowest_loss
    key = "accuracy" if setup.config.best_by == "auto" else setup.config.best_by
    return lambda scores: (scores[key], -scores["loss"])


def _solution(config: TrainExperiment, outcome: Outcome) -> dict[str, Any]:
    last = next(line for line in reversed(outcome.lines) if "objective" in line)
    converged = last["residual"] <= config.optimizer.tolerance
    if not converged:
        cure = "Raise steps" if outcome.step == config.total_steps(1) else "That is float32's limit"
        remark(
            f"The solver stopped with a gradient of {last['residual']:.1e}, over tolerance. {cure}."
        )
    return {key: last[key] for key in ("step", "objective", "residual")} | {"converged": converged}


def _score(setup: Setup, split: Split, variables: Tree) -> Metrics:
    outputs = setup.network().outputs_for(variables, split)
    return setup.objective.score(outputs, split.labels) | _of_pixels(setup, split, variables)


def _of_pixels(setup: Setup, split: Split, variables: Tree) -> Metrics:
    if setup.config.loss != "next_pixel":
        return {}
    return {"pixel_loss": _pixel_scores(setup, split, variables)["loss"]}


def _pixel_scores(setup: Setup, split: Split, variables: Tree) -> Metrics:
    outputs = setup.network().map_split(_mean_likelihoods, variables, split)
    return setup.trained_by.score(outputs, split.labels)


def _mean_likelihoods(model: Any, variables: Tree, inputs: Array) -> Array:
    return model.apply(variables, inputs, method="log_likelihoods").mean(axis=1, keepdims=True)
