"""The interface between the training loop and an optimisation method."""

from collections.abc import Sequence
from typing import Any, Protocol

from research.base.errors import UserError
from research.models.param_utils import Tree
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


class Trainer(Protocol):
    """The next state depends only on the state and the data, and not on how steps are grouped."""

    steps: int
    steps_between_logs: int
    steps_between_validations: int

    def init_state(self) -> State: ...

    def to_devices(self, state: State) -> State:
        """Copies a state from the host to the devices."""

    def train(self, state: State, count: int) -> State:
        """Takes `count` steps, or fewer if it converges or diverges. The old state is donated."""

    def take_metrics(self, state: State) -> tuple[State, Metrics]:
        """Returns the state with its running sums reset, and the metrics since the last call."""

    def variables(self, state: State) -> Tree:
        """The model's variables, to evaluate."""
