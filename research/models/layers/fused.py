"""Attention that never stores its weights, for bfloat16 on NVIDIA's GPUs."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from research.base import devices
from research.base.progress import remark
from research.models.layers import attend

Joined = Float[Array, "*batch tokens 3*width"]
Kernel = Callable[[Joined, int, Array | None], Float[Array, "*batch tokens width"]]
_LEAST_FOR_CUDNN = 64  # With fewer tokens, the weights are no larger than the values.
_TRIAL_HEADS = 2


def kernel_for(qkv: Joined, heads: int, bias: Array | None) -> Kernel | None:
    if qkv.dtype != jnp.bfloat16 or not devices.gpu_generation():
        return None
    tokens, depth, biased = qkv.shape[-2], qkv.shape[-1] // 3 // heads, bias is not None
    suited: dict[Kernel, bool] = {
        by_pallas: tokens <= (64 if biased else 128) and depth <= 64 and _pallas_runs(),
        by_cudnn: tokens >= _LEAST_FOR_CUDNN and depth in range(8, 129, 8) and not biased,
    }
    sound = (k for k, suits in suited.items() if suits and is_sound(k, tokens, depth, biased))
    return next(sound, None)


def _pallas_runs() -> bool:
    """XLA cannot divide a Pallas kernel among devices, so each must have its share already."""
    divided = devices.is_alone() or bool(jax.sharding.get_abstract_mesh().manual_axes)
    return divided and devices.gpu_generation() == 9 and jax.__version_info__ >= (0, 11)


def by_pallas(qkv: Joined, heads: int, bias: Array | None) -> Array:
    from research.models.layers import short  # Slow to import.

    bias = None if bias is None else bias.reshape(-1, *bias.shape[-3:])
    mixed = short.attend(qkv.reshape(-1, *qkv.shape[-2:]), heads, bias)
    return mixed.reshape(*qkv.shape[:-1], -1)


def by_cudnn(qkv: Joined, heads: int, _: Array | None, implementation: Any = "cudnn") -> Array:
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


def plain(qkv: Joined, heads: int, bias: Array | None) -> Array:
    q, k, v = attend.split(qkv, heads)
    return attend.mix(attend.weigh(q, k, bias), v)


@functools.cache
def is_sound(kernel: Kernel, tokens: int, depth: int, biased: bool) -> bool:
    """What a kernel takes depends on the libraries and the GPU, so each shape is tried once."""
    with ThreadPoolExecutor(1) as apart:  # The caller is being traced, and another thread is not.
        if not (sound := apart.submit(agrees, kernel, tokens, depth, biased).result()):
            remark(f"Attention {kernel.__name__} fails its trial here. Using a slower one.")
    return sound


def agrees(kernel: Kernel, tokens: int, depth: int, biased: bool) -> bool:
    """With plain attention, in its outputs and its gradients."""
    random, width = np.random.default_rng(0), _TRIAL_HEADS * depth
    qkv, back = (
        random.normal(size=(2, 32, tokens, n * width)).astype(jnp.bfloat16) for n in (3, 1)
    )
    bias = random.standard_normal((2, _TRIAL_HEADS, tokens, tokens), np.float32) if biased else None

    @functools.partial(jax.jit, static_argnums=0)
    @functools.partial(jax.vmap, in_axes=(None, 0, 0, 0))  # As in a study's stacked runs.
    def results(kernel: Kernel, qkv: Array, bias: Array | None, back: Array) -> list[Array]:
        mixed, backward = jax.vjp(lambda qkv, bias: kernel(qkv, _TRIAL_HEADS, bias), qkv, bias)
        return [part.astype(jnp.float32) for part in jax.tree.leaves([mixed, backward(back)])]

    try:
        found, right = (jax.device_get(results(k, qkv, bias, back)) for k in (kernel, plain))
    except Exception:  # They refuse in several ways.
        return False
    pairs = zip(found, right, strict=True)
    return all(np.linalg.norm(a - b) <= 0.03 * np.linalg.norm(b) + 1e-3 for a, b in pairs)
