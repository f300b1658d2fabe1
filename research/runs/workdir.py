"""Choosing a run folder and holding it, without ever overwriting someone else's files."""

import contextlib
import dataclasses
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import filelock
import xxhash

from research.base import hosts, remote
from research.base.config import Section, as_dict, override, settings
from research.base.errors import BusyError, UserError, listing
from research.base.paths import PARTIAL_SUFFIX
from research.runs import migrations
from research.runs.folder import RunFolder
from research.runs.record import Record, continuing, differences, flatten

_LOCK = ".lock"


@dataclasses.dataclass(frozen=True)
class Workdir:
    """The `--workdir` and `--fresh` flags, and a name for when there is no workdir."""

    name: str
    workdir: str | None = None
    fresh: bool = False
    make_way: bool = False  # Without a workdir, start beside a different run instead of refusing.
    any_code: bool = False  # Take a run that other code began for the same run.
    # The keys that keep a stored run's or study's preprocessing and splits. See `migrations`.
    inherited: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def named(self, name: str) -> Self:
        return dataclasses.replace(self, name=name)

    def inheriting(self, config: Section) -> Self:
        """With the keys that a run already stored here inherited from an earlier format."""

        def find() -> dict[str, Any]:
            first = self._first_choice(as_dict(config))
            path = first if self.workdir is not None else [first, *_in_use(first)[0]][-1]
            return (RunFolder(path).read_record() or {}).get("inherited", {})

        return (
            self
            if self.fresh
            else dataclasses.replace(self, inherited=hosts.from_main_process(find))
        )

    def apply_inherited(self, config: Section) -> None:
        """Sets the inherited keys in a config, except where the user has set them."""
        for key, value, *_ in list(settings(config)):
            if key in self.inherited and migrations.is_default(key, value):
                override(config, key, self.inherited[key])

    def check(self) -> None:
        """Fails early, before data is loaded, if the workdir is plainly not ours to use."""
        if (workdir := self.workdir) is not None and not self.fresh:
            hosts.from_main_process(lambda: _check_not_foreign(remote.local(workdir)))

    @contextlib.contextmanager
    def claim(self, record: Record) -> Iterator[RunFolder]:
        """A folder that holds this run: complete, or else locked for this process to fill.

        Hosts other than the main process get one that takes no writes.
        """
        alike = {key: record.get(key) for key in ("fingerprint", "code", "precision")}
        keys = [item for item in flatten(record["config"]) if item[0] != "data.source"]
        hosts.require_same((alike, keys), "their config, data or code")
        with contextlib.ExitStack() as held:
            claimed = self._claim(self._with_inherited(record))
            yield RunFolder(
                Path(hosts.from_main_process(lambda: str(held.enter_context(claimed).path)))
            )

    @contextlib.contextmanager
    def _claim(self, record: Record) -> Iterator[RunFolder]:
        folder = RunFolder(self._choose(record))
        remote.pull(folder.path)
        check_usable(folder, record, self.any_code)
        if folder.complete:
            yield folder
            return
        folder.path.mkdir(parents=True, exist_ok=True)
        try:
            # The system releases this lock when its process dies, so it is never stale.
            lock = filelock.FileLock(folder.path / _LOCK).acquire(blocking=False)
        except filelock.Timeout:
            raise BusyError(
                f"Another process is using {folder.path}. Wait for it, or give another --workdir."
            ) from None
        with lock:
            remote.take(folder.path)
            check_usable(folder, record, self.any_code)  # Another process may have come and gone.
            if not folder.finished:
                folder.write_record(continuing(folder.read_record(), record))
            try:
                yield folder
            except UserError:  # Such as divergence, which the folder records.
                with contextlib.suppress(UserError):
                    remote.push(folder.path)
                raise
            remote.push(folder.path)

    def join(self, record: Record) -> RunFolder:
        """A folder for a study, which other processes may be filling too."""
        folder = RunFolder(self._choose(record))
        check_usable(folder, record, self.any_code)
        folder.path.mkdir(parents=True, exist_ok=True)
        folder.write_record(self._with_inherited(record))
        return folder

    def _with_inherited(self, record: Record) -> Record:
        return record | {"inherited": dict(self.inherited)} if self.inherited else record

    def _first_choice(self, config: Mapping[str, Any]) -> Path:
        if self.workdir is not None:
            return remote.local(self.workdir)
        source, features = Path(config["data"]["source"]), Path(config.get("features") or "")
        label = f"{self.name}-{source.stem}-{features.name}"
        return Path("runs", folder_name(label, migrations.identity(config, self.inherited)))

    def _choose(self, record: Record) -> Path:
        if self.workdir is not None and self.fresh and remote.is_url(self.workdir):
            return remote.local(remote.unused(self.workdir))
        taken, path = _in_use(first := self._first_choice(record["config"]))
        if self.fresh or self.workdir is not None:
            return path if self.fresh else first
        for earlier in reversed(taken):  # An earlier --fresh may have begun this very run.
            if (saved := RunFolder(earlier).read_record()) and not differences(
                saved, record, self.any_code
            ):
                return earlier
        return path if self.make_way else first


def _in_use(first: Path) -> tuple[list[Path], Path]:
    """Those of `RUN`, `RUN-2` and so on that hold something, and the first that does not."""
    beside = (Path(f"{first if first.name else first.resolve()}-{n}") for n in itertools.count(2))
    taken = []
    for path in itertools.chain([first], beside):
        if not path.exists() or (path.is_dir() and not any(path.iterdir())):
            break
        taken.append(path)
    return taken, path


def turn_at(folder: RunFolder) -> filelock.BaseFileLock:
    """Waits until no other process is concluding this study."""
    return filelock.FileLock(folder.path / _LOCK)


def folder_name(label: str, identity: Any, digits: int = 8) -> str:
    digest = xxhash.xxh3_64_hexdigest(json.dumps(identity, sort_keys=True).encode())
    name = re.sub(r"[^\w.]+", "-", label, flags=re.ASCII).strip("-.")[:60]
    return f"{name}-{digest[:digits]}".lstrip("-")


def check_usable(folder: RunFolder, record: Record, any_code: bool) -> None:
    _check_not_foreign(folder.path)
    if (saved := folder.read_record()) and (changes := differences(saved, record, any_code)):
        advice = "Add --fresh to start again beside it, or give another --workdir."
        if not differences(saved, record, any_code=True):
            advice += " If the edit changes no number, add --any_code."
        raise UserError(f"{folder.path} holds a different run: {'; '.join(changes)}.\n{advice}")


def _check_not_foreign(path: Path) -> None:
    if not path.exists():
        return
    if not path.is_dir():
        raise UserError(f"{path} is a file. Give a new or empty folder as --workdir.")
    names = sorted(entry.name for entry in path.iterdir() if not _is_ours_or_litter(entry.name))
    if names and RunFolder(path).read_record() is None:
        raise UserError(
            f"{path} holds files that are not a run's ({listing(names, 3)}). "
            "Give a new or empty folder as --workdir."
        )


def _is_ours_or_litter(name: str) -> bool:
    return name in (_LOCK, ".DS_Store") or (name.startswith(".") and name.endswith(PARTIAL_SUFFIX))
