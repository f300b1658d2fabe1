"""Running training loops as coroutines, so that a sweep can take several runs' steps under vmap."""

from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

from research.base.errors import Stopped
from research.training.trainer import State


class StepRequest(NamedTuple):
    trainer: Any  # A `Trainer`. One that is stacked also has `train_stacked`.
    state: State
    steps: int


# It yields requests, and is sent the state after at least one and at most so many steps.
type TrainCoroutine[Result] = Generator[StepRequest, State, Result]


def run_coroutines[Result](works: Sequence[TrainCoroutine[Result]], slots: int = 1) -> list[Result]:
    """Runs these to their ends. With several `slots`, their trainers are stacked."""
    results: dict[int, Any] = {}
    states: dict[int, State] = dict.fromkeys(range(len(works)))
    stop = None
    try:
        while states:
            requests = {}
            for number, state in states.items():
                try:
                    requests[number] = works[number].send(state)
                except StopIteration as end:
                    results[number] = end.value
                except Stopped as stopped:  # The others have yet to save.
                    stop = stopped
            states = dict(zip(requests, _serve(list(requests.values()), slots), strict=True))
    finally:
        for work in works:
            work.close()
    if stop:
        raise stop
    return [results[number] for number in range(len(works))]


def _serve(requests: list[StepRequest], slots: int) -> list[State]:
    if slots == 1 or not requests:
        return [trainer.train(state, count) for trainer, state, count in requests]
    # Spare slots repeat the first run, since a smaller stack would have to be compiled.
    trainers, states, counts = zip(*requests, *requests[:1] * (slots - len(requests)), strict=True)
    return trainers[0].train_stacked(trainers, states, min(counts))[: len(requests)]
