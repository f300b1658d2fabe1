"""cuDNN's attention, which never stores the weights. It is for bfloat16 on NVIDIA's GPUs."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from research.base.progress import remark

Heads = Float[Array, "*batch tokens heads depth"]
_LEAST_TOKENS = 64  # With fewer, the weights are no larger than the values.


def applies(q: Heads, k: Heads) -> bool:
    suits = q.dtype == jnp.bfloat16 and q.shape == k.shape and q.shape[-3] >= _LEAST_TOKENS
    return suits and q.shape[-1] in range(8, 129, 8) and is_sound(q.shape[-3:])


def attend(q: Heads, k: Heads, v: Heads, implementation: Any = "cudnn") -> Heads:
    tokens = q.shape[-3]
    parts = [part.reshape(-1, *part.shape[-3:]) for part in (q, k, v)]
    lengths = None
    if tokens % 2:  # JAX refuses to train on an odd number, so one more is added and masked.
        parts = [jnp.pad(part, ((0, 0), (0, 1), (0, 0), (0, 0))) for part in parts]
        # Made from q, since under vmap the lengths must be batched as it is.
        lengths = jnp.where(parts[0][:, 0, 0, 0] > 0, jnp.int32(tokens), tokens)
    mixed = jax.nn.dot_product_attention(
        *parts,
        query_seq_lengths=lengths,
        key_value_seq_lengths=lengths,
        implementation=implementation,
    )
    return mixed[:, :tokens].reshape(q.shape)


@functools.cache
def is_sound(shape: tuple[int, ...]) -> bool:
    """What cuDNN takes depends on its version and the GPU, so each shape is tried once."""
    if jax.default_backend() != "gpu":
        return False
    with ThreadPoolExecutor(1) as apart:  # The caller is being traced, and another thread is not.
        if not (sound := apart.submit(_agrees, shape).result()):
            remark("cuDNN's attention does not work for this model here. Using the plain one.")
    return sound


def _agrees(shape: tuple[int, ...]) -> bool:
    noise = np.random.default_rng(0).normal(size=(4, 2, 1, *shape)).astype(jnp.bfloat16)

    @functools.partial(jax.jit, static_argnums=0)
    def outputs_and_gradients(implementation: str, noise: Array) -> Array:
        each = jax.vmap(functools.partial(attend, implementation=implementation))
        outputs, backward = jax.vjp(each, *noise[:3])
        return jnp.stack([outputs, *backward(noise[3])]).astype(jnp.float32)

    try:
        fused, plain = (np.asarray(outputs_and_gradients(kind, noise)) for kind in ("cudnn", "xla"))
    except Exception:  # It refuses in several ways.
        return False
    return bool(np.linalg.norm(fused - plain) < 0.03 * np.linalg.norm(plain))
