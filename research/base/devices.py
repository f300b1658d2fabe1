"""Where computations run."""

from typing import Any

import jax


def host_device() -> Any:
    """The CPU, for 64-bit arithmetic; or the default device if `JAX_PLATFORMS` leaves it out."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return jax.local_devices()[0]
