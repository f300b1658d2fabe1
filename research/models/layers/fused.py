"""cuDNN's attention, which never stores its weights, for bfloat16 on NVIDIA's GPUs."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from research.base import devices, log
from research.models.layers import attend

Joined = Float[Array, "*batch tokens 3*width"]
Kernel = Callable[[Joined, int], Float[Array, "*batch tokens width"]]
_LEAST_TOKENS = 64  # With fewer, the weights are no larger than the values.
_TRIAL_HEADS = 2


def supports_flash(qkv: Joined, heads: int) -> bool:
    tokens, depth = qkv.shape[-2], qkv.shape[-1] // 3 // heads
    if qkv.dtype != jnp.bfloat16 or not devices.gpu_generation():
        return False
    return tokens >= _LEAST_TOKENS and depth in range(8, 129, 8) and is_sound(tokens, depth)


def by_cudnn(qkv: Joined, heads: int, implementation: Any = "cudnn") -> Array:
    tokens, lengths = qkv.shape[-2], None
    rows = qkv.reshape(-1, *qkv.shape[-2:])
    if tokens % 2:  # JAX refuses to train on an odd number, so one more is added and masked.
        # Made from the data, since under vmap the lengths must be batched as it is.
        lengths = jnp.where(rows[:, 0, 0] > 0, jnp.int32(tokens), tokens)
        rows = jnp.pad(rows, ((0, 0), (0, 1), (0, 0)))
    mixed = jax.nn.dot_product_attention(
        *(part.reshape(*part.shape[:2], heads, -1) for part in jnp.split(rows, 3, axis=-1)),
        query_seq_lengths=lengths,
        key_value_seq_lengths=lengths,
        implementation=implementation,
    )
    return mixed[:, :tokens].reshape(*qkv.shape[:-1], -1)


def plain(qkv: Joined, heads: int) -> Array:
    q, k, v = attend.split(qkv, heads)
    return attend.mix(attend.weigh(q, k), v)


@functools.cache
def is_sound(tokens: int, depth: int) -> bool:
    """What cuDNN takes depends on its version and the GPU, so each shape is tried once."""
    with ThreadPoolExecutor(1) as apart:  # The caller is being traced, and another thread is not.
        if not (sound := apart.submit(agrees, by_cudnn, tokens, depth).result()):
            log.detail("cuDNN's attention fails its trial here. Using the plain one.")
    return sound


def agrees(kernel: Kernel, tokens: int, depth: int) -> bool:
    """With plain attention, in its outputs and its gradients."""
    random, width = np.random.default_rng(0), _TRIAL_HEADS * depth
    qkv, back = (random.normal(size=(2, 4, tokens, n * width)).astype(jnp.bfloat16) for n in (3, 1))

    @jax.jit(static_argnums=0)
    @functools.partial(jax.vmap, in_axes=(None, 0, 0))  # As in a study's stacked runs.
    def results(kernel: Kernel, qkv: Array, back: Array) -> list[Array]:
        mixed, backward = jax.vjp(lambda qkv: kernel(qkv, _TRIAL_HEADS), qkv)
        return [part.astype(jnp.float32) for part in (mixed, *backward(back))]

    try:
        found, right = (jax.device_get(results(k, qkv, back)) for k in (kernel, plain))
    except Exception:  # It refuses in several ways.
        return False
    pairs = zip(found, right, strict=True)
    return all(np.linalg.norm(a - b) <= 0.03 * np.linalg.norm(b) + 1e-3 for a, b in pairs)
