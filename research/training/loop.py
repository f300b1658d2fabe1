"""The training loop: advance, log, validate, keep the best, and checkpoint."""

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
from research.models.calling import Tree
from research.runs.checkpoints import Checkpoints
from research.runs.journal import Journal
from research.runs.scores import SCORES, Scored, rank
from research.training.config import TrainConfig
from research.training.driving import Request, Work
from research.training.learner import DIVERGED, RUNNING, DivergedError, Learner, State
from research.training.metrics import Metrics

_SECONDS_A_DISPATCH = 1.0  # So that a signal is answered soon.
# By the clock, checkpoints are this many seconds apart, and this many times their own duration.
_SECONDS_APART, _DURATIONS_APART = 10, 50


@dataclasses.dataclass
class Outcome:
    """What a checkpoint holds besides the learner's state."""

    lines: list[Metrics]
    variables: Tree = dataclasses.field(default_factory=dict)  # The best so far.
    step: int = 0  # Of the best.
    validation: Metrics | None = None
    seconds: float = 0.0  # In steps, without validating or compiling.


@dataclasses.dataclass
class Loop:
    """It ends with the final weights, unless earlier ones are better by `best_by` beyond noise."""

    learner: Learner
    config: TrainConfig
    checkpoints: Checkpoints
    journal: Journal
    validate: Callable[[Tree], Scored] | None = None
    clusters: np.ndarray | None = None  # Of the validation examples.
    best_by: str | None = None
    split: str = "train"
    loss_name: str = "loss"  # In the log.
    # Whether to checkpoint the first and last steps. One of many short runs spares the time.
    saves_ends: bool = True
    _scored: tuple[int, Scored] | None = None  # The best step so far, if this process validated it.

    def run(self, earlier_lines: Sequence[Metrics] = ()) -> Work[Outcome]:
        """Trains to the end, from the last whole checkpoint if there is one."""
        total, pace, compiled = self.learner.steps, 1, False
        log_every = self.learner.steps_between_logs
        validate_every = self.config.eval_every or self.learner.steps_between_validations
        save_every = self.config.checkpoint_every or total + 1
        periods = log_every, validate_every, save_every

        state, outcome = self._begin(list(earlier_lines))
        step, done = int(state.step), self._is_done(state)
        save_due = time.monotonic() + _SECONDS_APART
        with interrupts.held_back(), progress("Training steps", total, done=step) as advance:
            while not done:
                began, before = time.monotonic(), step
                count = min(pace, total - step, *(period - step % period for period in periods))
                state = yield Request(self.learner, state, count)
                step, done = int(state.step), self._is_done(state)
                seconds = time.monotonic() - began
                pace = math.ceil((step - before) * _SECONDS_A_DISPATCH / (seconds + 1e-6))
                outcome.seconds, compiled = outcome.seconds + seconds * compiled, True
                self._check(int(state.status) != DIVERGED, step)
                advance(step - before)

                if done or step % log_every == 0:
                    state, line = self.learner.report(state)
                    self._log(outcome, {"split": self.split, "step": step, **line})
                if done or step % validate_every == 0:
                    self._judge(state, outcome, done)

                # The clock and signals differ among hosts, and what they do must not.
                late = self.config.checkpoint_every is None and time.monotonic() > save_due
                paces, lates, signals = zip(
                    *hosts.gather((pace, late, interrupts.pending())), strict=True
                )
                pace, late, stop = paces[0], lates[0], max(signals)
                if (done and self.saves_ends) or stop or late or step % save_every == 0:
                    seconds = self._save(state, outcome)
                    save_due = time.monotonic() + max(_SECONDS_APART, _DURATIONS_APART * seconds)
                if stop:
                    interrupts.answer(f"Saved step {step:,}.", stop)
        return outcome

    def _begin(self, lines: list[Metrics]) -> tuple[State, Outcome]:
        if saved := hosts.by_leader(self.checkpoints.latest):
            arrays, notes = saved
            state = serialization.from_state_dict(self.learner.start(), arrays["state"])
            outcome = Outcome(**notes, variables=arrays["best"])
            log.info(f"Resuming from step {int(state.step):,} of {self.learner.steps:,}.")
        else:
            # Through the host, as a restored state comes, so that both give the same program.
            state, outcome = fetch(self.learner.start()), Outcome(lines)
            if self.saves_ends:
                self._save(state, outcome)
        self.journal.restart(outcome.lines)
        return self.learner.place(state), outcome

    def _is_done(self, state: State) -> bool:
        return int(state.step) == self.learner.steps or int(state.status) != RUNNING

    def _judge(self, state: State, outcome: Outcome, final: bool) -> None:
        step, scored = int(state.step), None
        variables = fetch(self.learner.variables(state))
        if self.validate:
            scores = (scored := self.validate(variables)).metrics
            self._check(math.isfinite(scores["loss"]), step)
            self._log(outcome, {"split": "validation", "step": step, **scores})
            shown = [
                f"{key} {scores[key]:.4f}" for key in ("loss", "accuracy", "rmse") if key in scores
            ]
            log.detail(f"Step {step:,} of {self.learner.steps:,}: validation {', '.join(shown)}")
        if self.best_by and scored and outcome.validation:
            is_best = rank(scored.metrics, self.best_by) > rank(outcome.validation, self.best_by)
            if not is_best and (not final or self._is_clearly_better(outcome, scored)):
                return
        outcome.variables, outcome.step = variables, step
        if scored:
            outcome.validation, self._scored = scored.metrics, (step, scored)

    def best_scores(self, outcome: Outcome) -> Scored:
        """Of the weights that `outcome` holds, on the validation examples."""
        assert self.validate
        if not self._scored or self._scored[0] != outcome.step:
            self._scored = outcome.step, self.validate(outcome.variables)
        return self._scored[1]

    def _is_clearly_better(self, outcome: Outcome, final: Scored) -> bool:
        """By a paired one-sided test, with Bonferroni's correction for the checkpoints tried."""
        assert self.best_by
        assert self.clusters is not None
        earlier, last = (
            scored.samples(self.clusters)[self.best_by]
            for scored in (self.best_scores(outcome), final)
        )
        gain = earlier.minus(last) if SCORES[self.best_by].higher_is_better else last.minus(earlier)
        tried = sum(line["split"] == "validation" for line in outcome.lines) - 1
        ends = interval([gain], confidence=1 - 2 * (1 - CONFIDENCE) / max(tried, 1))
        return ends is not None and ends[0] > 0

    def _log(self, outcome: Outcome, line: Metrics) -> None:
        line = {self.loss_name if key == "loss" else key: value for key, value in line.items()}
        outcome.lines.append(line)
        self.journal.add(line)

    def _save(self, state: State, outcome: Outcome) -> float:
        """Returns the seconds that it took."""
        began, state = time.monotonic(), fetch(state)
        weights = jax.tree.leaves(self.learner.variables(state))
        self._check(all(np.isfinite(leaf).all() for leaf in weights), int(state.step))
        notes = vars(outcome).copy()
        arrays = {"state": serialization.to_state_dict(state), "best": notes.pop("variables")}
        hosts.by_leader(lambda: self.checkpoints.save(int(state.step), arrays, notes))
        return time.monotonic() - began

    def _check(self, sound: bool, step: int) -> None:
        if not sound:
            raise DivergedError(step, self.checkpoints.steps())
