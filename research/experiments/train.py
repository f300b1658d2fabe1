"""The training experiment: fit, choose a checkpoint on validation data, then test it once."""

import contextlib
import functools
from collections.abc import Hashable
from typing import Any

import numpy as np

from research.base import devices, hosts, log
from research.data.split import Split
from research.experiments.configs import TrainExperiment
from research.experiments.exhibits import exhibits
from research.experiments.setup import Setup
from research.experiments.shared import Shared
from research.inference.predictor import as_columns
from research.models.calling import Tree
from research.pretrained.probe import answer_probe
from research.runs import own_code
from research.runs.checkpoints import Checkpoints, read_best, write_best
from research.runs.code_hash import imports_of
from research.runs.folder import RunFolder
from research.runs.journal import Journal
from research.runs.record import make_record
from research.runs.scores import Scored, for_the_log, with_intervals
from research.training.driving import Work
from research.training.learner import DivergedError
from research.training.loop import Loop, Outcome
from research.training.metrics import Metrics
from research.training.plan import stack_size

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
        if config.optimizer.solves and shared.data.validation is None:
            self._final = Setup.of(config, shared, shared.data.train)
        described = self._final.describe(self._validation) | (
            {} if member is None else {"member": member}
        )
        imported = [
            name
            for text in self._sources.values()
            for name in imports_of(text)
            if name.startswith("models.")
        ]
        self.record = make_record(
            "train",
            config,
            described,
            [type(self).__module__, *self.first.code, *imported],
            own_code.deciding(sources, config.own_code),
            shared.borrowed_code,
        )
        plan = self.first.plan
        self.hardware = devices.describe(plan.splitting.mesh, config.with_features(plan.precision))
        size = 1 if self.first.streams else stack_size(config, self.first.outline, plan.splitting)
        self.stack: tuple[Hashable, int] = (
            (self.first.program_key, config.steps, config.epochs, config.min_steps),
            size,
        )

    def describe(self) -> str:
        return self.first.outline.table()

    def fit(self, folder: RunFolder) -> Work[dict[str, Any]]:
        log.detail(f"{self.describe()}\nTraining in {folder.path}")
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
                "precision": final.plan.precision,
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

        def score(these: np.ndarray) -> Scored:
            of_labels = setup.objective.score(outputs[these], test.labels[these])
            return of_labels | self._further(test.take(these), variables)

        scores = setup.shared.score_test(folder, score)
        with contextlib.closing(Journal(folder, names)) as journal:
            journal.add_test(
                {"split": "test", "step": result["chosen"]["step"], **for_the_log(scores)}
            )
        return scores

    def _train(self, folder: RunFolder, journal: Journal) -> Work[tuple[dict[str, Any], Outcome]]:
        config, first, path = self._config, self.first, folder.checkpoints_path
        loop = functools.partial(Loop, config=config, journal=journal, saves_ends=self._alone)
        clusters = first.shared.cluster_ids(self._validation)
        fitting = loop(
            first.learner(), checkpoints=Checkpoints(path), clusters=clusters, **self._judging()
        )
        if config.best_by == "last":
            fitting.best_by = None
        outcome = yield from fitting.run()
        found, validated = self._complete(outcome, fitting)
        validation, samples = with_intervals(validated, self._validation.labels, clusters)
        folder.write_samples("validation", samples)
        affordable = min(_SCORED_FROM_TRAINING, int(_FLOPS_TO_SCORE / max(first.outline.flops, 1)))
        few = first.train.spread(max(affordable, len(self._validation)))
        scores = {"train": self._score(few, outcome.variables).metrics, "validation": validation}
        if self._final is not first:
            log.detail("Fitting again, with the validation examples too.")
            learner, seconds = self._final.learner(outcome.variables), outcome.seconds
            refit = loop(learner, checkpoints=Checkpoints(path / "refit"), split="refit")
            outcome = yield from refit.run(outcome.lines)
            outcome.seconds += seconds
        chosen = {"step": outcome.step, "final": outcome.step == fitting.learner.steps}
        if config.optimizer.solves:
            chosen = _solution(config, outcome)
        return {"chosen": chosen, **found, **scores}, outcome

    def _score(self, split: Split, variables: Tree) -> Scored:
        return self.first.score(split, variables) | self._further(split, variables)

    def _judging(self) -> dict[str, Any]:
        """The loop's arguments that choose a checkpoint."""
        # A convex model is its objective's optimum, so it has no earlier checkpoint to prefer.
        best_by = None if self._config.optimizer.solves else self.first.metric
        return {"validate": functools.partial(self._score, self._validation), "best_by": best_by}

    def _complete(self, outcome: Outcome, loop: Loop) -> tuple[dict[str, Any], Scored]:
        """Makes the chosen checkpoint one that predicts.

        Returns what result.json says of that, and its scores on validation data.
        """
        return {}, loop.best_scores(outcome)

    def _further(self, split: Split, variables: Tree) -> Scored:
        """Scores besides those of the labels."""
        return Scored({}, {})


def _solution(config: TrainExperiment, outcome: Outcome) -> dict[str, Any]:
    last = next(line for line in reversed(outcome.lines) if "objective" in line)
    converged = last["residual"] <= config.optimizer.tolerance
    if not converged:
        cure = "Raise steps" if outcome.step == config.total_steps(1) else "That is float32's limit"
        log.detail(
            f"The solver stopped with a gradient of {last['residual']:.1e}, over tolerance. {cure}."
        )
    return {key: last[key] for key in ("step", "objective", "residual")} | {"converged": converged}
