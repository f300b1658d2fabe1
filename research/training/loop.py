"""The training loop: take steps, log, validate, track the best weights, and checkpoint."""

import dataclasses
import math
import time
from collections.abc import Callable, Sequence

import jax
import numpy as np
from flax import serialization

from research.base import hosts, interrupts, log
from research.base.devices import fetch
from research.base.intervals import CONFIDENCE, interval
from research.base.progress import progress
from research.models.param_utils import Tree
from research.runs import migrations
from research.runs.checkpoints import Checkpoints
from research.runs.metric_writer import MetricWriter
from research.runs.scores import METRICS, Scored, rank
from research.training.config import TrainConfig
from research.training.coroutines import StepRequest, TrainCoroutine
from research.training.metrics import Metrics
from research.training.trainer import DIVERGED, RUNNING, DivergedError, State, Trainer

_SECONDS_A_DISPATCH = 1.0  # So that a signal is answered soon.
# By the clock, checkpoints are this many seconds apart, and this many times their own duration.
_SECONDS_APART, _DURATIONS_APART = 10, 50


@dataclasses.dataclass
class TrainResult:
    """What a checkpoint holds besides the trainer's state."""

    history: list[Metrics]
    variables: Tree = dataclasses.field(default_factory=dict)  # The best so far.
    step: int = 0  # Of the best.
    validation: Metrics | None = None
    seconds: float = 0.0  # In steps, without validating or compiling.


@dataclasses.dataclass
class Loop:
    """It ends with the final weights, unless earlier ones are better by `best_by` beyond noise."""

    trainer: Trainer
    config: TrainConfig
    checkpoints: Checkpoints
    writer: MetricWriter
    validate: Callable[[Tree], Scored] | None = None
    clusters: np.ndarray | None = None  # Of the validation examples.
    best_by: str | None = None
    split: str = "train"
    loss_name: str = "loss"  # In the log.
    # Whether to checkpoint the first and last steps. One of many short runs spares the time.
    saves_ends: bool = True
    _scored: tuple[int, Scored] | None = None  # The best step so far, if this process validated it.

    def run(self, earlier_history: Sequence[Metrics] = ()) -> TrainCoroutine[TrainResult]:
        """Trains to the end, from the last whole checkpoint if there is one."""
        total, pace, compiled = self.trainer.steps, 1, False
        log_every = self.trainer.steps_between_logs
        validate_every = self.config.eval_every or self.trainer.steps_between_validations
        save_every = self.config.checkpoint_every or total + 1
        periods = log_every, validate_every, save_every

        state, trained = self._begin(list(earlier_history))
        step, done = int(state.step), self._is_done(state)
        save_due = time.monotonic() + _SECONDS_APART
        with interrupts.held_back(), progress("Training steps", total, done=step) as advance:
            while not done:
                began, before = time.monotonic(), step
                count = min(pace, total - step, *(period - step % period for period in periods))
                state = yield StepRequest(self.trainer, state, count)
                step, done = int(state.step), self._is_done(state)
                seconds = time.monotonic() - began
                pace = math.ceil((step - before) * _SECONDS_A_DISPATCH / (seconds + 1e-6))
                trained.seconds, compiled = trained.seconds + seconds * compiled, True
                self._check(int(state.status) != DIVERGED, step)
                advance(step - before)

                if done or step % log_every == 0:
                    state, line = self.trainer.take_metrics(state)
                    self._log(trained, {"split": self.split, "step": step, **line})
                if done or step % validate_every == 0:
                    self._run_validation(state, trained, done)

                # The clock and signals differ among hosts, and what they do must not.
                late = self.config.checkpoint_every is None and time.monotonic() > save_due
                paces, lates, signals = zip(
                    *hosts.gather((pace, late, interrupts.pending())), strict=True
                )
                pace, late, stop = paces[0], lates[0], max(signals)
                if (done and self.saves_ends) or stop or late or step % save_every == 0:
                    seconds = self._save(state, trained)
                    save_due = time.monotonic() + max(_SECONDS_APART, _DURATIONS_APART * seconds)
                if stop:
                    interrupts.answer(f"Saved step {step:,}.", stop)
        return trained

    def _begin(self, history: list[Metrics]) -> tuple[State, TrainResult]:
        if saved := hosts.from_main_process(self.checkpoints.latest):
            arrays, notes = migrations.migrate_checkpoint(*saved)
            state = serialization.from_state_dict(self.trainer.init_state(), arrays["state"])
            trained = TrainResult(**notes, variables=arrays["best"])
            log.info(f"Resuming from step {int(state.step):,} of {self.trainer.steps:,}.")
        else:
            # Through the host, as a restored state comes, so that both give the same program.
            state, trained = fetch(self.trainer.init_state()), TrainResult(history)
            if self.saves_ends:
                self._save(state, trained)
        self.writer.restart(trained.history)
        return self.trainer.to_devices(state), trained

    def _is_done(self, state: State) -> bool:
        return int(state.step) == self.trainer.steps or int(state.status) != RUNNING

    def _run_validation(self, state: State, trained: TrainResult, final: bool) -> None:
        step, scored = int(state.step), None
        variables = fetch(self.trainer.variables(state))
        if self.validate:
            scores = (scored := self.validate(variables)).metrics
            self._check(math.isfinite(scores["loss"]), step)
            self._log(trained, {"split": "validation", "step": step, **scores})
            shown = [
                f"{key} {scores[key]:.4f}" for key in ("loss", "accuracy", "rmse") if key in scores
            ]
            log.detail(f"Step {step:,} of {self.trainer.steps:,}: validation {', '.join(shown)}")
        if self.best_by and scored and trained.validation:
            is_best = rank(scored.metrics, self.best_by) > rank(trained.validation, self.best_by)
            if not is_best and (not final or self._is_clearly_better(trained, scored)):
                return
        trained.variables, trained.step = variables, step
        if scored:
            trained.validation, self._scored = scored.metrics, (step, scored)

    def best_scores(self, trained: TrainResult) -> Scored:
        """Of the weights that `trained` holds, on the validation examples."""
        assert self.validate
        if not self._scored or self._scored[0] != trained.step:
            self._scored = trained.step, self.validate(trained.variables)
        return self._scored[1]

    def _is_clearly_better(self, trained: TrainResult, final: Scored) -> bool:
        """By a paired one-sided test, with Bonferroni's correction for the checkpoints tried."""
        assert self.best_by
        assert self.clusters is not None
        earlier, last = (
            scored.samples(self.clusters)[self.best_by]
            for scored in (self.best_scores(trained), final)
        )
        gain = (
            earlier.minus(last) if METRICS[self.best_by].higher_is_better else last.minus(earlier)
        )
        tried = sum(line["split"] == "validation" for line in trained.history) - 1
        ends = interval([gain], confidence=1 - 2 * (1 - CONFIDENCE) / max(tried, 1))
        return ends is not None and ends[0] > 0

    def _log(self, trained: TrainResult, line: Metrics) -> None:
        line = {self.loss_name if key == "loss" else key: value for key, value in line.items()}
        trained.history.append(line)
        self.writer.add(line)

    def _save(self, state: State, trained: TrainResult) -> float:
        """Returns the seconds that it took."""
        began, state = time.monotonic(), fetch(state)
        weights = jax.tree.leaves(self.trainer.variables(state))
        self._check(all(np.isfinite(leaf).all() for leaf in weights), int(state.step))
        notes = vars(trained).copy()
        arrays = {"state": serialization.to_state_dict(state), "best": notes.pop("variables")}
        hosts.from_main_process(lambda: self.checkpoints.save(int(state.step), arrays, notes))
        return time.monotonic() - began

    def _check(self, is_finite: bool, step: int) -> None:
        if not is_finite:
            raise DivergedError(step, self.checkpoints.steps())
