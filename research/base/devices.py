"""Where computations run, and where their compiled forms are kept."""

import contextlib
import contextvars
import math
import os
import platform
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import xxhash
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy._core._multiarray_umath import __cpu_features__

from research.base import hosts, process
from research.base.errors import UserError
from research.base.parallel import core_count
from research.base.paths import cache_folder

AXIS = "batch"
_CACHE_BYTES = 2**31
# XLA aborts when a CPU device waits 40 s for another, as after a laptop has slept.
_PATIENCE = "--xla_cpu_collective_call_terminate_timeout_seconds=100000000"
# Smaller arrays cost more to gather than sharding them saves.
_LEAST_SHARDED = 2**10
_only = contextvars.ContextVar[Any]("device", default=None)


def host_device() -> Any:
    """The CPU, for 64-bit arithmetic; or the default device if `JAX_PLATFORMS` leaves it out."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return jax.local_devices()[0]


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def divide_cpu(count: int) -> None:
    """Presents the CPU as `count` devices, unless JAX has started or the user has chosen.

    Devices that each work through their own examples keep the cores busier than threads that
    share every small operation.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    chosen = "device_count" in flags or jax.config.values["jax_num_cpu_devices"] != -1
    if count > 1 and not chosen and process.is_configured():
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", count)
            os.environ["XLA_FLAGS"] = f"{_PATIENCE} {flags}"


@contextlib.contextmanager
def only(device: Any) -> Iterator[None]:
    """Keeps this thread's work on one device. None leaves it all of them."""
    token = _only.set(device)
    try:
        with jax.default_device(device):
            yield
    finally:
        _only.reset(token)


def make_mesh() -> Mesh:
    """Every device of every host, along one axis that batches are split over."""
    if jax.process_count() != hosts.count():
        raise UserError(
            "JAX found that this machine is one of several hosts. Run the same command on all of "
            "them, with --hosts=auto."
        )
    return local_mesh() if hosts.count() == 1 else Mesh(np.array(jax.devices()), (AXIS,))


def local_mesh() -> Mesh:
    return Mesh(np.array([_only.get()] if _only.get() else jax.local_devices()), (AXIS,))


def describe(mesh: Mesh, precision: str) -> str:
    """The line with which a run names its devices and its precision."""
    kind = f"CPU ({core_count()} cores)" if on_cpu() else mesh.local_devices[0].device_kind
    several_hosts = f" on {hosts.count()} hosts" if hosts.count() > 1 else ""
    if on_cpu() and len(mesh.local_devices) > 1:
        return f"Devices: {kind} as {mesh.size} devices{several_hosts}. Precision: {precision}."
    return f"Devices: {mesh.size} x {kind}{several_hosts}. Precision: {precision}."


def free_bytes(mesh: Mesh) -> int:
    """On each device, if it says."""
    memory = mesh.local_devices[0].memory_stats() or {}
    return memory.get("bytes_limit", 2**33) - memory.get("bytes_in_use", 0)


def put(arrays: Any, shardings: Any) -> Any:
    """From arrays that every host has alike. Each sends its own devices their parts."""
    if hosts.count() == 1:
        return jax.device_put(arrays, shardings)

    def one(sharding: NamedSharding, array: Any) -> jax.Array:
        array = np.asarray(array)
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    return jax.tree.map(one, jax.tree.broadcast(shardings, arrays), arrays)


def fetch(arrays: Any) -> Any:
    """Whole copies on every host, made one at a time so that no device has to hold them all."""

    def one(array: Any) -> np.ndarray:
        if isinstance(array, jax.Array) and not array.is_fully_addressable:
            array = jax.device_put(array, replicated(array.sharding.mesh))  # type: ignore[attr-defined]
        return np.array(array)

    return jax.tree.map(one, arrays)


def sharded(mesh: Mesh, shape: tuple[int, ...]) -> NamedSharding:
    """Split along the longest axis that the devices divide."""
    axes = [axis for axis, size in enumerate(shape) if size % mesh.size == 0]
    if not axes or math.prod(shape) < _LEAST_SHARDED:
        return replicated(mesh)
    return NamedSharding(mesh, PartitionSpec(*[None] * max(axes, key=shape.__getitem__), AXIS))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def by_example(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(AXIS))


def gpu_generation() -> int:
    """Of NVIDIA's: 8 for Ampere, 9 for Hopper. It is 0 for any other device."""
    major = str(getattr(jax.local_devices()[0], "compute_capability", "")).partition(".")[0]
    return int(major) if major.isdigit() else 0


def has_fast_bfloat16() -> bool:
    if on_cpu():
        return __cpu_features__.get("AVX512BF16", False)
    return not 0 < gpu_generation() < 8


def compiler_options() -> dict[str, Any]:
    """For models. By default XLA leaves half of each AVX-512 register idle."""
    return {"xla_cpu_prefer_vector_width": 512} if on_cpu() else {}


def prepare_for_models() -> None:
    """It has its full effect only before JAX's first computation."""
    process.reuse_freed_memory()
    cache_compilations()


def cache_compilations() -> None:
    """Keeps compiled programs between commands, unless the user has a cache of their own."""
    if jax.config.values["jax_compilation_cache_dir"] or not process.is_configured():
        return
    # A home folder may be shared by machines that cannot run each other's code.
    processor = xxhash.xxh3_64_hexdigest(f"{platform.machine()}{__cpu_features__}".encode())
    folder = cache_folder() / "compiled" / processor
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
