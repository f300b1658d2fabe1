"""Working through a study's runs: side by side on cores or devices, and stacked where that pays."""

import collections
import dataclasses
import math
import queue
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, NamedTuple

import jax

from research.base import devices, interrupts, log
from research.base.errors import BusyError, Stopped
from research.base.parallel import core_count
from research.base.progress import progress
from research.experiments import lessons
from research.experiments.jobs import prepare
from research.experiments.shared import Datasets, Shared
from research.experiments.study import Member, Study
from research.runs import trust
from research.runs.claim import Destination
from research.runs.folder import RunFolder
from research.runs.own_code import Sources
from research.training.driving import Work, drive
from research.training.learner import DivergedError

_MOST_THREADS = 4  # Each holds a model in training.


class Task(NamedTuple):
    member: Member
    folder: RunFolder
    stack: tuple[Hashable, int]

    @property
    def is_fitted(self) -> bool:
        """A run that diverged would only do so again."""
        return self.folder.finished or self.folder.divergence is not None


def seats_for(study: Study, members: Sequence[Member]) -> list[Any]:
    """The device of each thread that works on runs; or one None, if each run takes all devices."""
    own = jax.local_devices()
    too_large = any(getattr(member.config, "shard_parameters", False) for member in members)
    if study.timed or too_large or len(members) < len(own):
        return [None]
    return own * min(core_count(), _MOST_THREADS) if devices.on_cpu() and len(own) == 1 else own


@dataclasses.dataclass(frozen=True)
class Crew:
    study: Study
    sources: Sources
    datasets: Datasets
    destination: Destination
    seats: Sequence[Any]  # As `seats_for` gives them.

    def work(self, tasks: Sequence[Task], test: bool) -> None:
        """Fits, measures and, if asked, tests whichever of these have not been."""
        by_data = collections.defaultdict(list)
        for task in tasks:
            untested = test and task.folder.finished and not task.folder.complete
            if (
                not task.is_fitted
                or untested
                or not lessons.is_measured(self.study.lesson, task.folder)
            ):
                by_data[Datasets.key(task.member.config)].append(task)
        if not by_data:
            return
        title = "Testing" if test and all(task.is_fitted for task in tasks) else "Runs"
        with interrupts.held_back(), progress(title, sum(map(len, by_data.values()))) as advance:
            for group in by_data.values():
                self._work_on(self.datasets.get(group[0].member.config), group, test, advance)

    def _work_on(
        self, shared: Shared, tasks: list[Task], test: bool, advance: Callable[[int], None]
    ) -> None:
        threads, free = len(self.seats), queue.SimpleQueue[Any]()
        trust_code = trust.is_trusting()  # Each thread has its own setting.
        for seat in self.seats:
            free.put(seat)

        def run_stack(stack: list[Task], slots: int) -> int:
            interrupts.answer()
            seat = free.get()
            try:
                with log.quiet(), devices.only(seat), trust.trusting(trust_code):
                    drive([self._one(shared, task, test) for task in stack], slots)
            finally:
                free.put(seat)
            return len(stack)

        with ThreadPoolExecutor(threads) as pool:
            futures = [pool.submit(run_stack, *stack) for stack in self._stacks(tasks, threads)]
            try:
                for future in as_completed(futures):
                    advance(future.result())
            except Stopped:
                interrupts.answer()
            except BaseException:
                interrupts.stop_the_rest()
                raise

    def _stacks(self, tasks: list[Task], threads: int) -> list[tuple[list[Task], int]]:
        """Runs of one seed go together, since they can share their batches."""
        groups = collections.defaultdict(list)
        for task in sorted(tasks, key=lambda task: task.member.config.seed):
            groups[(None, 1) if self.study.timed or task.is_fitted else task.stack].append(task)
        stacks = []
        for (_, most), group in groups.items():
            rounds = math.ceil(len(group) / most / threads)
            size = math.ceil(len(group) / rounds / threads)
            stacks += [(group[start : start + size], size) for start in range(0, len(group), size)]
        return stacks

    def _one(self, shared: Shared, task: Task, test: bool) -> Work[None]:
        member, lesson = task.member, self.study.lesson
        job = prepare(member.config, shared, self.sources, member.variant)
        place = dataclasses.replace(self.destination, workdir=str(task.folder.path), fresh=False)
        try:
            with place.claim(job.record) as folder:
                try:
                    if not task.is_fitted:
                        folder.write_result((yield from job.fit(folder)))
                except DivergedError as error:
                    log.warning(
                        f"Diverged by step {error.step:,}: {member.label}, seed {member.seed}."
                    )
                if not lessons.is_measured(lesson, folder):
                    lessons.measure(lesson, member.config, shared, folder)
                if test and folder.finished and not folder.complete:
                    result = folder.read_result()
                    result["test"] = job.test(folder, result)
                    folder.report_path.unlink(missing_ok=True)  # It was drawn without the test.
                    folder.write_result(result)
        except BusyError:
            log.warning(
                f"Another process is working on {task.folder.path}. Leaving it to that one."
            )
