"""What the loop needs of a way to fit a model."""

from collections.abc import Sequence
from typing import Any, Protocol

from research.base.errors import UserError
from research.models.calling import Tree
from research.training.metrics import Metrics

RUNNING, CONVERGED, DIVERGED = range(3)

State = Any  # A named tuple of arrays, with a `step` and a `status` among them.


class DivergedError(UserError):
    def __init__(self, step: int, kept: Sequence[int]) -> None:
        super().__init__(
            f"Training diverged by step {step:,}. Lower optimizer.learning_rate, or set "
            "optimizer.clip." + (f" The checkpoint of step {kept[-1]:,} is kept." if kept else "")
        )
        self.step = step


class Learner(Protocol):
    """A state and the data alone decide the next state, however the steps are grouped."""

    steps: int
    steps_between_logs: int
    steps_between_validations: int

    def start(self) -> State: ...

    def place(self, state: State) -> State:
        """From the host to the devices."""

    def advance(self, state: State, count: int) -> State:
        """Takes `count` steps, or fewer if it converges or diverges. The old state is used up."""

    def report(self, state: State) -> tuple[State, Metrics]:
        """How training has gone since the last report."""

    def variables(self, state: State) -> Tree:
        """The model's variables, to evaluate."""
