"""Running a study: check every member, fit what is missing, test the winner, and report."""

import collections
import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from research.base import devices, log, remote
from research.base.config import as_dict
from research.base.errors import UserError, check_choice
from research.experiments import analyses
from research.experiments.configs import AnyExperiment, TrainExperiment
from research.experiments.jobs import prepare
from research.experiments.shared import Datasets, Shared
from research.experiments.study import Member, Study
from research.experiments.sweeps.scheduler import Scheduler, Trial, choose_devices
from research.reports.comparison import Comparison
from research.reports.gathering import check_comparable, read_study
from research.reports.study import write_study_report
from research.runs import arrays, migrations, study_files
from research.runs.folder import RunFolder
from research.runs.record import Record, make_record
from research.runs.user_code import Sources
from research.runs.workdir import Workdir, check_usable, folder_name, turn_at

_DIGITS = 16  # Of a config's hash: enough that no two of a study's runs share one.


@dataclasses.dataclass(frozen=True)
class SweepRequest:
    """A study, and what the command line asks of it."""

    study: Study
    members: Sequence[Member]
    sources: Sources
    final: bool = False
    shard: tuple[int, int] = (0, 1)
    remarks: Sequence[str] = ()  # For the table.
    # For a study that is part of a larger work: a module of `reports/analyses/`, and what it draws.
    drawn: tuple[str, Mapping[str, Any]] | None = None


def dry_run(request: SweepRequest) -> str:
    _check(request, Datasets())
    counts = collections.Counter(member.label for member in request.members)
    lines = [f"{count} x {label}" for label, count in counts.items()]
    return "\n".join([*lines, f"{len(request.members):,} runs of {len(counts):,} variants."])


def join(base: AnyExperiment, destination: Workdir) -> RunFolder:
    base.resolve()
    return destination.join(make_record("study", base, {"class_names": [], "fingerprint": {}}, ()))


def run(
    request: SweepRequest,
    destination: Workdir,
    datasets: Datasets | None = None,
    folder: RunFolder | None = None,
) -> tuple[RunFolder, Comparison]:
    """A larger work gives the data that it has loaded, and the folder that it has joined."""
    destination.check()
    study, datasets = request.study, datasets or Datasets()
    if folder is None:
        study.base.resolve()
        destination = destination.inheriting(study.base)
    for config in (study.base, *(member.config for member in request.members)):
        destination.apply_inherited(config)
    checked = _check(request, datasets)
    folder = folder or join(study.base, destination)
    paths = _paths(folder, request, destination.inherited)
    trials = {}
    for member, path, (record, stack) in zip(request.members, paths, checked, strict=True):
        check_usable(RunFolder(path), record, destination.any_code)
        trials[path] = Trial(member, RunFolder(path), stack)
    with turn_at(folder):
        if request.drawn:
            arrays.write_artifacts(folder, request.drawn[1])
        study_files.write_members(
            folder, _listing(folder, request, paths, destination, [record for record, _ in checked])
        )
        remote.push(folder.path)

    scheduler = Scheduler(
        study, request.sources, datasets, destination, choose_devices(study, request.members)
    )
    index, count = request.shard
    own = list(trials.values())[index::count]
    done = sum(trial.is_fitted for trial in own)
    log.info(f"Study in {folder.path}: {len(own) - done:,} to run, and {done:,} done before.")
    scheduler.work(own, test=request.final)
    with turn_at(folder):  # Whichever shard ends last sees every run.
        remote.pull(folder.path)
        winners = read_study(folder, any_code=destination.any_code).winners
        scheduler.work(
            [trials[run.folder.path] for winner in winners for run in winner.runs], test=True
        )
        if study.lesson:
            first = request.members[0].config
            arrays.write_artifacts(folder, analyses.artifacts(study.lesson, datasets.get(first)))
        comparison = read_study(folder, any_code=destination.any_code)
        write_study_report(comparison, folder)
        remote.push(folder.path)
    return folder, comparison


def _check(request: SweepRequest, datasets: Datasets) -> list[tuple[Record, Any]]:
    """Each member's record and stack, found before any of them trains."""
    study, members = request.study, request.members
    devices.prepare_for_models()
    # This starts JAX, so that the CPU stays one device: whole runs share its cores better.
    worker_devices = choose_devices(study, members)
    for what, label in (("baseline", study.baseline), ("chosen", study.chosen)):
        if label is not None:
            check_choice(what, label, list(dict.fromkeys(member.label for member in members)))
    found, hardware = {}, dict[str, None]()
    for number in sorted(range(len(members)), key=lambda n: Datasets.key(members[n].config)):
        member = members[number]
        with _about(member):
            if isinstance(member.config, TrainExperiment):
                member.config.check()
        shared = datasets.get(member.config)
        with _about(member), devices.only(worker_devices[0]):
            job = prepare(member.config, shared, request.sources, member.variant)
            _check_metric(study.metric, member, shared)
            if study.lesson:
                analyses.check(study.lesson, member.config, shared.data)
        found[number], hardware[job.hardware] = (job.record, job.stack), None
    check_comparable(records := [record for record, _ in found.values()], study.metric)
    if study.lesson:
        analyses.check_together(study.lesson, records)
    for line in hardware:
        log.info(
            line
            if len(worker_devices) == 1
            else f"{line} Up to {len(worker_devices)} runs go side by side."
        )
    return [found[number] for number in range(len(members))]


@contextlib.contextmanager
def _about(member: Member) -> Iterator[None]:
    try:
        with log.quiet():
            yield
    except UserError as error:
        raise UserError(f"{member.label}: {error}") from None


def _check_metric(metric: str | None, member: Member, shared: Shared) -> None:
    if metric is None:
        return
    known, classes = ["accuracy", "balanced_accuracy"], len(shared.data.class_names)
    if isinstance(member.config, TrainExperiment):
        known += ["calibration_error", "loss"]
        if classes == 2:
            known.append("roc_auc")
        if classes > 5:
            known.append("top5_accuracy")
    known = known if classes else ["rmse", "r2", "loss"]
    if getattr(member.config, "loss", None) == "next_pixel":
        known.append("pixel_loss")
    if metric not in known:
        raise UserError(f"It has no {metric} to be ranked by. Choose from {', '.join(known)}.")
    if (
        metric in ("roc_auc", "r2")
        and min(len({*s.labels}) for s in (shared.hold_out()[1], shared.data.test)) < 2
    ):
        raise UserError(
            f"The validation or test examples all have one label, so {metric} is undefined. "
            "Raise data.validation_fraction or data.test_fraction."
        )


def _paths(folder: RunFolder, request: SweepRequest, inherited: Mapping[str, Any]) -> list[Path]:
    """A run is known by its config, so it is found again under whatever label it had."""
    existing = {path.name[-_DIGITS:]: path for path in folder.members_path.glob("*")}
    paths = []
    for member in request.members:
        identity = migrations.identity(as_dict(member.config), inherited)
        if identity["data"]["source"] == request.study.base.data.source:
            del identity["data"]["source"]  # It may move.
        if getattr(member.config, "user_code", None):
            identity["variant"] = member.variant
        seed = "" if member.seed is None else f" seed {member.seed}"
        name = folder_name(member.label[:48] + seed, identity, _DIGITS)
        paths.append(existing.setdefault(name[-_DIGITS:], folder.members_path / name))
    return paths


def _listing(
    folder: RunFolder,
    request: SweepRequest,
    paths: list[Path],
    destination: Workdir,
    records: list[Record],
) -> dict[str, Any]:
    members = [
        {
            "columns": member.columns,
            "seed": member.seed,
            "data_seed": member.config.data.seed,
            "folder": path.name,
        }
        for member, path in zip(request.members, paths, strict=True)
    ]
    earlier, study = study_files.read_members(folder), request.study
    return {
        "name": destination.name,
        "metric": study.metric,
        "baseline": study.baseline,
        "chosen": study.chosen,
        "lesson": request.drawn[0] if request.drawn else study.lesson,
        # Asking once is enough, until there are new runs to choose among.
        "final": request.final or (earlier.get("final", False) and earlier["members"] == members),
        "members": members,
        "datasets": {
            path.name: record["dataset"] for path, record in zip(paths, records, strict=True)
        },
        "remarks": list(request.remarks),
    }
