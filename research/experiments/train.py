"""The training experiment: fit, choose a checkpoint on validation data, then test it once."""

import contextlib
import functools
from collections.abc import Hashable
from typing import Any

import numpy as np

from research.base import devices, hosts, log
from research.data.split import Split
from research.experiments.artifacts import artifacts
from research.experiments.configs import TrainExperiment
from research.experiments.setup import Setup
from research.experiments.shared import Shared
from research.inference.predictor import as_columns
from research.models.param_utils import Tree
from research.pretrained.fingerprint import output_fingerprint
from research.runs import arrays, user_code
from research.runs.checkpoints import Checkpoints, read_best, write_best
from research.runs.code_hash import imports_of
from research.runs.folder import RunFolder
from research.runs.metric_writer import MetricWriter
from research.runs.record import make_record
from research.runs.scores import Scored, for_the_log, with_intervals
from research.training.coroutines import TrainCoroutine
from research.training.loop import Loop, TrainResult
from research.training.metrics import Metrics
from research.training.plan import stack_size
from research.training.trainer import DivergedError

# The training split's own score is taken on this many examples, or as many as these multiply-adds
# allow; but on no fewer than validation has.
_SCORED_FROM_TRAINING, _FLOPS_TO_SCORE = 5000, 5e11


class TrainJob:
    def __init__(
        self,
        config: TrainExperiment,
        shared: Shared,
        sources: user_code.Sources,
        member: str | None,
        alone: bool = False,
    ) -> None:
        """A `member` of a study is one of many runs, unless it is `alone`."""
        train, self._validation = shared.hold_out()
        self._config, self._alone = config, alone or member is None
        self._sources = sources if config.user_code else {}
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
            user_code.deciding(sources, config.user_code),
            shared.pretrained_hashes,
        )
        plan = self.first.plan
        self.hardware = devices.describe(plan.parallel.mesh, config.with_features(plan.precision))
        size = 1 if self.first.streams else stack_size(config, self.first.summary, plan.parallel)
        self.stack: tuple[Hashable, int] = (
            (self.first.program_key, config.steps, config.epochs, config.min_steps),
            size,
        )

    def describe(self) -> str:
        return self.first.summary.table()

    def fit(self, folder: RunFolder) -> TrainCoroutine[dict[str, Any]]:
        log.detail(f"{self.describe()}\nTraining in {folder.path}")
        user_code.keep(folder, self._sources)
        folder.write_divergence(None)
        final, data = self._final, self._final.data
        try:
            with contextlib.closing(MetricWriter(folder, data.class_names)) as writer:
                result, trained = yield from self._train(folder, writer)
        except DivergedError as error:
            folder.write_divergence(error.step)
            raise
        answer = output_fingerprint(final.model, trained.variables, data.test.store.shape)
        write_best(folder, trained.variables, answer)
        final.shared.keep_inputs(folder)
        # What depends on the machine is kept apart, so that result.json files can be compared.
        folder.write_json(
            "cost.json",
            {
                "training_seconds": trained.seconds,
                "devices": [device.device_kind for device in final.plan.parallel.mesh.devices],
                "precision": final.plan.precision,
            },
        )
        return result

    def test(self, folder: RunFolder, result: dict[str, Any]) -> Metrics:
        setup, variables = (
            self._final,
            hosts.from_main_process(lambda: read_best(folder))["variables"],
        )
        names, test, runner = setup.data.class_names, setup.data.test, setup.runner()
        outputs = runner.outputs_for(variables, test)
        predictions, probabilities = setup.objective.postprocess(outputs)
        labels = [names[number] for number in test.labels] if names else test.labels.tolist()
        columns = as_columns(names, predictions, probabilities)
        folder.write_predictions(zip(test.names, labels, *columns, strict=True))
        arrays.write_artifacts(
            folder, artifacts(setup, runner, variables, predictions, probabilities)
        )

        def score(these: np.ndarray) -> Scored:
            of_labels = setup.objective.score(outputs[these], test.labels[these])
            return of_labels | self._further(test.take(these), variables)

        scores = setup.shared.score_test(folder, score)
        with contextlib.closing(MetricWriter(folder, names)) as writer:
            writer.add_test(
                {"split": "test", "step": result["chosen"]["step"], **for_the_log(scores)}
            )
        return scores

    def _train(
        self, folder: RunFolder, writer: MetricWriter
    ) -> TrainCoroutine[tuple[dict[str, Any], TrainResult]]:
        config, first, path = self._config, self.first, folder.checkpoints_path
        loop = functools.partial(Loop, config=config, writer=writer, saves_ends=self._alone)
        clusters = first.shared.cluster_ids(self._validation)
        fitting = loop(
            first.trainer(),
            checkpoints=Checkpoints(path),
            clusters=clusters,
            **self._validation_settings(),
        )
        if config.best_by == "last":
            fitting.best_by = None
        trained = yield from fitting.run()
        found, validated = self._complete(trained, fitting)
        validation, samples = with_intervals(validated, self._validation.labels, clusters)
        arrays.write_influences(folder, "validation", samples)
        affordable = min(_SCORED_FROM_TRAINING, int(_FLOPS_TO_SCORE / max(first.summary.flops, 1)))
        few = first.train.subsample(max(affordable, len(self._validation)))
        scores = {"train": self._score(few, trained.variables).metrics, "validation": validation}
        if self._final is not first:
            log.detail("Fitting again, with the validation examples too.")
            trainer, seconds = self._final.trainer(trained.variables), trained.seconds
            refit = loop(trainer, checkpoints=Checkpoints(path / "refit"), split="refit")
            trained = yield from refit.run(trained.history)
            trained.seconds += seconds
        chosen = {"step": trained.step, "final": trained.step == fitting.trainer.steps}
        if config.optimizer.solves:
            chosen = _solution(config, trained)
        return {"chosen": chosen, **found, **scores}, trained

    def _score(self, split: Split, variables: Tree) -> Scored:
        return self.first.score(split, variables) | self._further(split, variables)

    def _validation_settings(self) -> dict[str, Any]:
        """The loop's arguments that choose a checkpoint."""
        # A convex model is its objective's optimum, so it has no earlier checkpoint to prefer.
        best_by = None if self._config.optimizer.solves else self.first.metric
        return {"validate": functools.partial(self._score, self._validation), "best_by": best_by}

    def _complete(self, trained: TrainResult, loop: Loop) -> tuple[dict[str, Any], Scored]:
        """Makes the chosen checkpoint one that predicts.

        Returns what result.json says of that, and its scores on validation data.
        """
        return {}, loop.best_scores(trained)

    def _further(self, split: Split, variables: Tree) -> Scored:
        """Scores besides those of the labels."""
        return Scored({}, {})


def _solution(config: TrainExperiment, trained: TrainResult) -> dict[str, Any]:
    last = next(line for line in reversed(trained.history) if "objective" in line)
    converged = last["residual"] <= config.optimizer.tolerance
    if not converged:
        cure = "Raise steps" if trained.step == config.total_steps(1) else "That is float32's limit"
        log.detail(
            f"The solver stopped with a gradient of {last['residual']:.1e}, over tolerance. {cure}."
        )
    return {key: last[key] for key in ("step", "objective", "residual")} | {"converged": converged}
