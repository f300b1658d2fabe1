"""Serving the steps that training loops ask for, so that several can share each dispatch."""

from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

from research.base.errors import Stopped
from research.training.learner import State


class Request(NamedTuple):
    learner: Any  # A `Learner`. One that is stacked also has `advance_stack`.
    state: State
    steps: int


# It yields requests, and is sent the state after at least one and at most so many steps.
type Work[Result] = Generator[Request, State, Result]


def drive[Result](works: Sequence[Work[Result]], slots: int = 1) -> list[Result]:
    """Runs these to their ends. With several `slots`, their learners are stacked."""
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


def _serve(requests: list[Request], slots: int) -> list[State]:
    if slots == 1 or not requests:
        return [learner.advance(state, count) for learner, state, count in requests]
    # Spare slots repeat the first run, since a smaller stack would have to be compiled.
    learners, states, counts = zip(*requests, *requests[:1] * (slots - len(requests)), strict=True)
    return learners[0].advance_stack(learners, states, min(counts))[: len(requests)]
