"""One run of any kind: claim a folder, fit and validate, then test once."""

from collections.abc import Hashable
from typing import Any, Protocol

from research.base import hosts, log
from research.experiments.configs import AnyExperiment, KNNExperiment
from research.experiments.shared import Datasets, Shared
from research.reports.runs import write_report
from research.runs.folder import RunFolder
from research.runs.record import Record
from research.runs.user_code import Sources
from research.runs.workdir import Workdir
from research.training.coroutines import TrainCoroutine, run_coroutines

Result = dict[str, Any]


class Job(Protocol):
    """A config that has been checked against its data."""

    record: Record
    hardware: str  # The line that names its devices and precision.
    stack: tuple[Hashable, int]  # Jobs with one key are best run this many at a time, stacked.

    def describe(self) -> str:
        """What a dry run prints."""

    def fit(self, folder: RunFolder) -> TrainCoroutine[Result]:
        """All but the test. It leaves in the folder what `test` and prediction need."""

    def test(self, folder: RunFolder, result: Result) -> dict[str, Any]: ...


def prepare(
    config: AnyExperiment, shared: Shared, sources: Sources, member: str | None = None
) -> Job:
    """`member` names the variant, if the run is one of a study's."""
    if isinstance(config, KNNExperiment):  # Each kind is slow to import.
        from research.experiments.knn import KNNJob

        return KNNJob(config, shared, in_study=member is not None)
    from research.experiments.generative import GenerativeJob
    from research.experiments.train import TrainJob

    kind = GenerativeJob if config.loss == "next_pixel" else TrainJob
    return kind(config, shared, sources, member)


def execute(job: Job, folder: RunFolder, test: bool, report: bool = False) -> TrainCoroutine[None]:
    """Fits the job unless its folder has a result, tests it if asked, and saves the result last."""
    result = hosts.from_main_process(lambda: folder.read_result() if folder.finished else None)
    result = result or (yield from job.fit(folder))
    if test:
        result["test"] = job.test(folder, result)
    if hosts.is_main_process():
        folder.report_path.unlink(missing_ok=True)  # It may have been drawn without the test.
        if report:
            write_report(folder, result)
        folder.write_result(result)


def dry_run(config: AnyExperiment) -> str:
    return prepare(config, Datasets().get(config), {}).describe()


def run(config: AnyExperiment, destination: Workdir, sources: Sources | None = None) -> RunFolder:
    destination.check()
    config.resolve()
    destination = destination.inheriting(config)
    destination.apply_inherited(config)
    job = prepare(config, Datasets().get(config), sources or {})
    with destination.claim(job.record) as folder:
        if hosts.from_main_process(lambda: folder.complete):
            log.info(f"{folder.path} is already finished. Add --fresh to run it again.")
            return folder
        log.info(job.hardware)
        run_coroutines([execute(job, folder, test=True, report=True)])
    hosts.gather(None)  # A host that left early would have JAX stop the main process.
    return folder
