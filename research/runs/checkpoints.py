"""Orbax checkpoints: arrays and JSON notes, whole or refused, and tied to no device."""

import dataclasses
import shutil
import threading
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from research.base import log, remote
from research.base.errors import UserError
from research.runs.folder import BEST, RunFolder, main_process_only
from research.runs.record import digest_of

Saved = tuple[dict[str, Any], dict[str, Any]]  # Nested arrays, and notes.
_ONE_AT_A_TIME = threading.Lock()  # Orbax numbers its operations with counters of the process.


class DamagedError(UserError):
    pass


@dataclasses.dataclass(frozen=True)
class Checkpoints:
    """A folder with a checkpoint for each of the last two saves, named by its step."""

    path: Path

    def steps(self) -> list[int]:
        return sorted(int(entry.name) for entry in self.path.glob("*") if entry.name.isdecimal())

    @main_process_only
    def save(self, step: int, arrays: dict[str, Any], notes: dict[str, Any]) -> None:
        self.keep(1)  # First, so that a nearly full disk is enough.
        write(self.path / str(step), arrays, notes)
        remote.push(self.path)

    def latest(self) -> Saved | None:
        for step in reversed(self.steps()):
            try:
                return read(self.path / str(step))
            except DamagedError:
                log.warning(
                    f"The checkpoint of step {step:,} is cut short or damaged. Passing over it."
                )
                # Kept aside, since it may be a reader that is at fault.
                shutil.rmtree(self.path / "damaged", ignore_errors=True)
                (self.path / str(step)).rename(self.path / "damaged")
        return None

    def keep(self, count: int) -> None:
        for step in self.steps()[:-count]:
            shutil.rmtree(self.path / str(step))


def write(path: Path, arrays: dict[str, Any], notes: dict[str, Any]) -> None:
    """Orbax writes beside `path`, and renames when all is on disk."""
    arrays = jax.tree.map(np.asarray, arrays)
    items = ocp.args.Composite(
        arrays=ocp.args.PyTreeSave(arrays),
        notes=ocp.args.JsonSave({"digest": digest_of(arrays), "notes": notes}),
    )
    try:
        with _ONE_AT_A_TIME:
            _checkpointer().save(path.absolute(), args=items, force=True)
    except (OSError, ValueError) as error:  # TensorStore raises the second for the first.
        reason = getattr(error, "strerror", None) or str(error).split(" [")[0].split(": ")[-1]
        raise UserError(
            f"Could not write the checkpoint {path}: {reason}.\n"
            "If the disk is full, free some space. The same command then continues."
        ) from None
    finally:
        for leftover in path.parent.glob("*.orbax-checkpoint-tmp*"):
            shutil.rmtree(leftover, ignore_errors=True)


def read(path: Path) -> Saved:
    items = ocp.args.Composite(arrays=ocp.args.PyTreeRestore(), notes=ocp.args.JsonRestore())
    try:
        with _ONE_AT_A_TIME:
            saved = _checkpointer().restore(path.absolute(), args=items)
        arrays, digest, notes = saved["arrays"], saved["notes"]["digest"], saved["notes"]["notes"]
    except (MemoryError, PermissionError):
        raise
    except Exception as error:  # Which, depends on the file that is cut. Some are bare.
        raise DamagedError(f"The checkpoint {path} is missing or damaged.") from error
    if digest_of(arrays) != digest:
        raise DamagedError(f"The checkpoint {path} is damaged: its checksum is wrong.")
    return arrays, notes


def _checkpointer() -> ocp.Checkpointer:
    # By default Orbax would wait for every host, and only the main process is here.
    alone = {"multiprocessing_options": ocp.options.MultiprocessingOptions(active_processes={0})}
    handlers = {
        "arrays": ocp.PyTreeCheckpointHandler(**alone),
        "notes": ocp.JsonCheckpointHandler(),
    }
    whole = ocp.CompositeCheckpointHandler(
        composite_options=ocp.CompositeOptions(**alone), **handlers
    )
    return ocp.Checkpointer(whole, **alone)


@main_process_only
def write_best(folder: RunFolder, variables: Any, answer: np.ndarray) -> None:
    """The weights that predict, and their `answer` to a probe, by which a reader checks them."""
    write(folder.checkpoints_path / BEST, {"variables": variables, "answer": answer}, {})


def read_best(folder: RunFolder) -> dict[str, Any]:
    return read(folder.checkpoints_path / BEST)[0]
