"""The processes that share one run, and the little that they tell each other.

All of them must make the same calls here in the same order. With one, each call is trivial.
"""

import os
import re
import subprocess
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from research.base import watcher, wire
from research.base.errors import UserError

_BYTES_AT_ONCE = 2**24


class Place(NamedTuple):
    number: int = 0
    among: int = 1


_place = Place()


def count() -> int:
    return _place.among


def is_main_process() -> bool:
    """The main process alone reads and writes the run folder."""
    return _place.number == 0


def own_share(total: int) -> np.ndarray:
    """This host's stretch of so many things."""
    return np.array_split(np.arange(total), _place.among)[_place.number]


def wanted(flag: str | None) -> str | None:
    """The `--hosts` flag, which several tasks of one Slurm step imply."""
    return flag or ("slurm" if int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1 else None)


def join(how: str, patience: int) -> None:
    """`how` is `auto`, `slurm` or `I/N@ADDRESS:PORT`. `patience` is in seconds."""
    global _place
    import jax

    given: dict[str, Any] = {"cluster_detection_method": None if how == "auto" else how}
    if how not in ("auto", "slurm"):
        parts = re.fullmatch(r"(\d+)/(\d+)@((.+):\d+)", how)
        if not parts or int(parts[1]) >= int(parts[2]):
            raise UserError(
                "--hosts must be auto, slurm or I/N@ADDRESS:PORT, with I from 0 to N - 1 and the "
                f"address of host 0. It is {how!r}."
            )
        given = {"process_id": int(parts[1]), "num_processes": int(parts[2])}
        given |= {"coordinator_address": parts[3], "cluster_detection_method": "deactivate"}
        if parts[4] in ("127.0.0.1", "localhost"):  # JAX would listen to the whole network.
            given["coordinator_bind_address"] = parts[3]
    jax.config.update("jax_enable_preemption_service", False)  # We answer SIGTERM ourselves.
    _watch_native_errors()
    try:
        jax.distributed.initialize(**given, initialization_timeout=patience)
    except ValueError:
        raise UserError(
            f"--hosts={how} found no cluster. Give each process --hosts=I/N@ADDRESS:PORT."
        ) from None
    _place = Place(jax.process_index(), jax.process_count())
    gather(None)  # The first exchange connects them, and is the only one that cannot wait long.


def gather[Value](value: Value) -> list[Value]:
    """Every host's value, in their order. It must be of the types that `wire` encodes."""
    if count() == 1:
        return [value]
    from jax.experimental.multihost_utils import process_allgather

    own = np.frombuffer(wire.encode(value), np.uint8)
    sizes = process_allgather(np.array(divmod(len(own), 2**30), np.int32)).astype(int) @ [2**30, 1]
    width = min(max(256, 1 << int(sizes.max()).bit_length()), _BYTES_AT_ONCE)  # Few shapes.
    received = [bytearray() for _ in sizes]
    for start in range(0, sizes.max(), width):
        piece = own[start : start + width]
        pieces = process_allgather(np.pad(piece, (0, width - len(piece))))
        for content, size, piece in zip(received, sizes, pieces, strict=True):
            content += piece[: max(size - start, 0)].tobytes()
    return [wire.decode(content) for content in received]


def from_main_process[Value](work: Callable[[], Value]) -> Value:
    """The main process's result on every host, or its `UserError`."""
    if count() == 1:
        return work()
    result, fault = None, None
    try:
        result = work() if is_main_process() else None
    except (UserError, OSError) as error:
        fault = str(error)
    result, fault = gather((result, fault))[0]
    if fault:
        raise UserError(fault)
    return result  # type: ignore[return-value]


def in_shares(total: int, work: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """`work(positions)` for all positions, of which each host does its share."""
    own = own_share(total)
    parts = gather(work(own) if len(own) else None)
    return np.concatenate([part for part in parts if part is not None])


def require_same(value: object, what: str) -> None:
    found = gather(value)
    if others := [number for number, own in enumerate(found) if own != found[0]]:
        raise UserError(
            f"Hosts 0 and {others[0]} differ in {what}. Every host needs the same command, code "
            "and data."
        )


def _watch_native_errors() -> None:
    """Sends what JAX's own runtime prints through `watcher`, which outlives an abort."""
    sys.stderr.flush()
    real = os.dup(2)
    command = [sys.executable, "-I", "-S", watcher.__file__]
    relay = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=real, stderr=real)
    assert relay.stdin is not None
    os.dup2(relay.stdin.fileno(), 2)
    relay.stdin.close()
    sys.stderr = open(real, "w", buffering=1, errors="backslashreplace")  # noqa: SIM115
