"""Where computations run, and where their compiled forms are kept."""

import contextlib
import os
import platform
from typing import Any

import jax
import numpy as np
import xxhash
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy._core._multiarray_umath import __cpu_features__

from research.base.parallel import reuse_freed_memory
from research.base.paths import cache_folder

AXIS = "batch"
_CACHE_BYTES = 2**31
# XLA aborts when a CPU device waits 40 s for another, as after a laptop has slept.
_PATIENCE = "--xla_cpu_collective_call_terminate_timeout_seconds=100000000"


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
    if count > 1 and not chosen:
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", count)
            os.environ["XLA_FLAGS"] = f"{_PATIENCE} {flags}"


def make_mesh() -> Mesh:
    """Every device, along one axis that batches are split over."""
    return Mesh(np.array(jax.devices()), (AXIS,))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def by_example(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(AXIS))


def has_fast_bfloat16() -> bool:
    device = jax.devices()[0]
    if device.platform == "cpu":
        return __cpu_features__.get("AVX512BF16", False)
    return float(getattr(device, "compute_capability", 8)) >= 8  # NVIDIA's from Ampere on.


def prepare_for_models() -> None:
    """It has its full effect only before JAX's first computation."""
    reuse_freed_memory()
    _cache_compilations()


def _cache_compilations() -> None:
    """Keeps compiled programs between commands, unless the user has a cache of their own."""
    if jax.config.values["jax_compilation_cache_dir"]:
        return
    # A home folder may be shared by machines that cannot run each other's code.
    processor = xxhash.xxh3_64_hexdigest(f"{platform.machine()}{__cpu_features__}".encode())
    folder = cache_folder() / "compiled" / processor
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
