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
from research.experiments import analyses
from research.experiments.jobs import execute, prepare
from research.experiments.shared import Datasets, Shared
from research.experiments.study import Member, Study
from research.runs import trust
from research.runs.folder import RunFolder
from research.runs.user_code import Sources
from research.runs.workdir import Workdir
from research.training.coroutines import TrainCoroutine, run_coroutines
from research.training.trainer import DivergedError

_MOST_THREADS = 4  # Each holds a model in training.


class Trial(NamedTuple):
    member: Member
    folder: RunFolder
    stack: tuple[Hashable, int]

    @property
    def is_fitted(self) -> bool:
        """A run that diverged would only do so again."""
        return self.folder.finished or self.folder.divergence is not None


def choose_devices(study: Study, members: Sequence[Member]) -> list[Any]:
    """The device of each thread that works on runs; or one None, if each run takes all devices."""
    own = jax.local_devices()
    too_large = any(getattr(member.config, "shard_parameters", False) for member in members)
    if study.timed or too_large or len(members) < len(own):
        return [None]
    return own * min(core_count(), _MOST_THREADS) if devices.on_cpu() and len(own) == 1 else own


@dataclasses.dataclass(frozen=True)
class Scheduler:
    study: Study
    sources: Sources
    datasets: Datasets
    destination: Workdir
    worker_devices: Sequence[Any]  # As `choose_devices` gives them.

    def work(self, trials: Sequence[Trial], test: bool) -> None:
        """Fits, measures and, if asked, tests whichever of these have not been."""
        by_data = collections.defaultdict(list)
        for trial in trials:
            untested = test and trial.folder.finished and not trial.folder.complete
            if (
                not trial.is_fitted
                or untested
                or not analyses.is_measured(self.study.lesson, trial.folder)
            ):
                by_data[Datasets.key(trial.member.config)].append(trial)
        if not by_data:
            return
        title = "Testing" if test and all(trial.is_fitted for trial in trials) else "Runs"
        with interrupts.held_back(), progress(title, sum(map(len, by_data.values()))) as advance:
            for group in by_data.values():
                self._work_on(self.datasets.get(group[0].member.config), group, test, advance)

    def _work_on(
        self, shared: Shared, trials: list[Trial], test: bool, advance: Callable[[int], None]
    ) -> None:
        threads, free = len(self.worker_devices), queue.SimpleQueue[Any]()
        trust_code = trust.is_trusting()  # Each thread has its own setting.
        for device in self.worker_devices:
            free.put(device)

        def run_stack(stack: list[Trial], slots: int) -> int:
            interrupts.answer()
            device = free.get()
            try:
                with log.quiet(), devices.only(device), trust.trusting(trust_code):
                    run_coroutines([self._one(shared, trial, test) for trial in stack], slots)
            finally:
                free.put(device)
            return len(stack)

        with ThreadPoolExecutor(threads) as pool:
            futures = [pool.submit(run_stack, *stack) for stack in self._stacks(trials, threads)]
            try:
                for future in as_completed(futures):
                    advance(future.result())
            except Stopped:
                interrupts.answer()
            except BaseException:
                interrupts.stop_the_rest()
                raise

    def _stacks(self, trials: list[Trial], threads: int) -> list[tuple[list[Trial], int]]:
        """Runs of one seed go together, since they can share their batches."""
        groups = collections.defaultdict(list)
        for trial in sorted(trials, key=lambda trial: trial.member.config.seed):
            groups[(None, 1) if self.study.timed or trial.is_fitted else trial.stack].append(trial)
        stacks = []
        for (_, most), group in groups.items():
            rounds = math.ceil(len(group) / most / threads)
            size = math.ceil(len(group) / rounds / threads)
            stacks += [(group[start : start + size], size) for start in range(0, len(group), size)]
        return stacks

    def _one(self, shared: Shared, trial: Trial, test: bool) -> TrainCoroutine[None]:
        member, lesson = trial.member, self.study.lesson
        job = prepare(member.config, shared, self.sources, member.variant)
        place = dataclasses.replace(self.destination, workdir=str(trial.folder.path), fresh=False)
        try:
            with place.claim(job.record) as folder:
                try:
                    if not trial.is_fitted:
                        yield from execute(job, folder, test=False)
                except DivergedError as error:
                    log.warning(
                        f"Diverged by step {error.step:,}: {member.label}, seed {member.seed}."
                    )
                if not analyses.is_measured(lesson, folder):
                    analyses.measure(lesson, member.config, shared, folder)
                if test and folder.finished and not folder.complete:
                    yield from execute(job, folder, test=True)
        except BusyError:
            log.warning(
                f"Another process is working on {trial.folder.path}. Leaving it to that one."
            )
