"""The training experiment: fit, choose a checkpoint on validation data, then test it once."""

import contextlib
import functools
import time
from collections.abc import Callable
from typing import Any

import jax

from research.base.progress import say
from research.data.dataset import Split, load_dataset
from research.experiments.configs import TrainExperiment
from research.experiments.exhibits import exhibits
from research.experiments.setup import Setup
from research.inference.predictor import as_columns
from research.inference.trained import save_weights
from research.models.calling import Tree
from research.reports.training import write_report
from research.runs import own_code
from research.runs.checkpoints import Checkpoints
from research.runs.claim import Destination
from research.runs.folder import RunFolder
from research.runs.journal import Journal
from research.runs.record import make_record
from research.training.loop import Loop, Outcome
from research.training.metrics import Metrics
from research.training.network import Network

_CODE = ("data", "models", "training", "experiments/train", "experiments/setup")
# The training split's own score is taken on this many examples, or as many as validation has.
_SCORED_FROM_TRAINING = 5000


def dry_run(config: TrainExperiment) -> str:
    return _prepare(config)[0].outline.table()


def run(config: TrainExperiment, destination: Destination, sources: own_code.Sources) -> RunFolder:
    destination.check()
    first, validation, final = _prepare(config)
    sources = sources if config.has_own_code else {}
    record = make_record("train", config, final.describe(), _CODE, sources)
    with destination.claim(record) as folder:
        if folder.finished:
            say(f"{folder.path} is already finished. Add --fresh to run it again.")
            return folder
        say(f"{first.outline.table()}\nTraining in {folder.path}")
        own_code.keep(folder, sources)
        with contextlib.closing(Journal(folder, first.data.class_names)) as journal:
            network = first.network()
            outcome = _fit(first, network, validation, folder, journal)
            few = first.train.spread(max(_SCORED_FROM_TRAINING, len(validation)))
            result: dict[str, Any] = {
                "chosen": {"step": outcome.step},
                "train": _score(first, network, few, outcome.variables),
                "validation": outcome.validation,
            }
            if final is not first:
                outcome, network = _refit(final, outcome, folder, journal), final.network()
            if config.optimizer.name == "lbfgs":
                result["chosen"] = _solution(config, outcome)
            result["test"] = _test(final, network, outcome, folder)
            journal.add({"split": "test", "step": outcome.step, **result["test"]})
        write_report(folder, result)
        folder.write_result(result)
    return folder


def _prepare(config: TrainExperiment) -> tuple[Setup, Split, Setup]:
    """The setup that is validated, its validation split, and the setup that is tested."""
    data = load_dataset(config.data)
    train, validation = data.hold_out()
    first = Setup.of(config, data, train)
    refits = config.optimizer.name == "lbfgs" and data.validation is None
    return first, validation, Setup.of(config, data, data.train) if refits else first


def _fit(
    setup: Setup, network: Network, validation: Split, folder: RunFolder, journal: Journal
) -> Outcome:
    validate = functools.partial(_score, setup, network, validation)
    checkpoints = Checkpoints(folder.checkpoints_path)
    return Loop(setup.learner(), setup.config, checkpoints, journal, validate, _rank(setup)).run()


def _refit(setup: Setup, first: Outcome, folder: RunFolder, journal: Journal) -> Outcome:
    say("Fitting again, with the validation examples too.")
    checkpoints = Checkpoints(folder.checkpoints_path / "refit")
    loop = Loop(setup.learner(first.variables), setup.config, checkpoints, journal, split="refit")
    outcome = loop.run(first.lines)
    outcome.seconds += first.seconds
    return outcome


def _rank(setup: Setup) -> Callable[[Metrics], Any] | None:
    """A convex model is its objective's optimum, so it has no earlier checkpoint to prefer."""
    if setup.config.optimizer.name == "lbfgs":
        return None
    if setup.config.best_by == "loss" or not setup.data.class_names:
        return lambda scores: -scores["loss"]
    key = "accuracy" if setup.config.best_by == "auto" else setup.config.best_by
    return lambda scores: (scores[key], -scores["loss"])


def _solution(config: TrainExperiment, outcome: Outcome) -> dict[str, Any]:
    last = next(line for line in reversed(outcome.lines) if "objective" in line)
    converged = last["residual"] <= config.optimizer.tolerance
    if not converged:
        cure = "Raise steps" if outcome.step == config.total_steps(1) else "That is float32's limit"
        say(
            f"The solver stopped with a gradient of {last['residual']:.1e}, over tolerance. {cure}."
        )
    return {key: last[key] for key in ("step", "objective", "residual")} | {"converged": converged}


def _score(setup: Setup, network: Network, split: Split, variables: Tree) -> Metrics:
    outputs = network.outputs(variables, split.batches(network.batch))
    return setup.objective.score(outputs, split.labels)


def _test(setup: Setup, network: Network, outcome: Outcome, folder: RunFolder) -> Metrics:
    data, test, began = setup.data, setup.data.test, time.monotonic()
    outputs = network.outputs(outcome.variables, test.batches(network.batch))
    folder.write_cost(
        {
            "training_seconds": outcome.seconds,
            "test_seconds": time.monotonic() - began,
            "devices": [device.device_kind for device in jax.devices()],
            "precision": "bfloat16" if setup.plan.bfloat16 else "float32",
        }
    )
    save_weights(folder, network, outcome.variables, test.store.shape)
    folder.write_array("seen", len(seen := data.seen()), [seen])
    predictions, probabilities = setup.objective.decide(outputs)
    labels = (
        [data.class_names[n] for n in test.labels] if data.class_names else test.labels.tolist()
    )
    columns = as_columns(data.class_names, predictions, probabilities)
    folder.write_predictions(zip(test.names, labels, *columns, strict=True))
    folder.write_exhibits(exhibits(setup, network, outcome.variables, predictions, probabilities))
    return setup.objective.score(outputs, test.labels)
