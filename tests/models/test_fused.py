"""The GPU's attention kernels. Without one, they are interpreted, lowered or stood in for."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from research.base import devices
from research.models.layers import fused, short
from research.models.layers.attention import Attention

pytestmark = pytest.mark.usefixtures("hasty")
# Sequences, tokens, heads, depth, and the bias's period.
SHAPES = [
    (4, 49, 2, 32, 2),
    (2, 65, 2, 64, 0),
    (8, 16, 2, 6, 0),
    (6, 17, 1, 24, 2),
    (16, 16, 2, 32, 8),
    (32, 4, 2, 16, 0),
    (1, 64, 1, 64, 1),
    (1, 128, 1, 16, 0),
]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(jnp.bfloat16)


def error(found, right):
    found, right = np.asarray(found, float), np.asarray(right, float)
    return np.linalg.norm(found - right) / np.linalg.norm(right)


def by_the_equations(qkv, heads, bias):
    q, k, v = jnp.moveaxis(qkv.astype("float32").reshape(*qkv.shape[:2], 3, heads, -1), 2, 0)
    scores = jnp.einsum("sqhd,skhd->shqk", q, k, precision="highest") / q.shape[-1] ** 0.5
    if bias is not None:
        scores = scores + bias[np.arange(len(qkv)) % len(bias)]
    mixed = jnp.einsum("shqk,skhd->sqhd", jax.nn.softmax(scores), v, precision="highest")
    return mixed.reshape(*qkv.shape[:2], -1).astype(qkv.dtype)


def with_gradients(kernel, sequences, tokens, heads, depth, period):
    qkv, back = (noise(sequences, tokens, n * heads * depth, seed=n) for n in (3, 1))
    bias = np.float32(noise(period, heads, tokens, tokens)) if period else None

    def results(qkv, bias):
        mixed, backward = jax.vjp(lambda qkv, bias: kernel(qkv, heads, bias), qkv, bias)
        return jax.tree.leaves([mixed, backward(jnp.asarray(back))])

    return jax.jit(results).trace(qkv, bias), (qkv, bias)


@pytest.fixture
def hopper():
    if devices.gpu_generation() == 9:
        return contextlib.nullcontext()
    if jax.__version_info__ < (0, 12, 2):
        pytest.skip("Only a later JAX can interpret these kernels.")
    return short.gpu.force_gpu_interpret_mode(short.gpu.InterpretGPUParams(detect_races=True))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_short_kernels_follow_the_equations(shape, hopper):
    with hopper:
        traced = [with_gradients(kernel, *shape) for kernel in (short.attend, by_the_equations)]
        found, right = (program.lower().compile()(*given) for program, given in traced)
        assert max(map(error, found, right)) < 0.006


@pytest.mark.skipif(jax.__version_info__ < (0, 11), reason="This JAX does not use them.")
def test_the_short_kernels_lower_for_a_gpu():
    program, _ = with_gradients(short.attend, *SHAPES[0])
    assert program.lower(lowering_platforms=("cuda",)).as_text().count("@mosaic_gpu") == 2


def test_cudnn_is_wired_as_plain_attention_is(monkeypatch):
    layer, x = Attention(heads=2), np.float32(noise(2, 3, 131, 16))
    variables = layer.init(jax.random.key(0), x)
    variables = jax.tree.map(lambda leaf: (20 * leaf).astype(jnp.bfloat16), variables)
    right, calls = layer.apply(variables, x, mutable="attention")[0], []
    by_xla = functools.partial(fused.by_cudnn, implementation="xla")
    monkeypatch.setattr(devices, "gpu_generation", lambda: 8)
    monkeypatch.setattr(fused, "is_sound", lambda *_: True)
    monkeypatch.setattr(fused, "by_cudnn", lambda *given: calls.append(1) or by_xla(*given))
    assert error(layer.apply(variables, x), right) < 0.03
    assert calls


def test_a_kernel_is_trusted_only_if_it_runs_and_agrees():
    def forgets_the_bias_gradient(qkv, heads, bias):
        return by_the_equations(qkv, heads, jax.lax.stop_gradient(bias[None]))

    assert fused.agrees(lambda qkv, n, bias: by_the_equations(qkv, n, bias[None]), 9, 8, True)
    assert not fused.agrees(forgets_the_bias_gradient, 9, 8, True)
    assert fused.agrees(fused.by_cudnn, 64, 8, False) == (devices.gpu_generation() >= 8)


def test_pallas_is_kept_from_programs_that_xla_divides_among_devices(monkeypatch):
    monkeypatch.setattr(devices, "gpu_generation", lambda: 9)
    monkeypatch.setattr(devices, "is_alone", lambda: False)
    monkeypatch.setattr(jax, "__version_info__", (0, 11, 2))
    monkeypatch.setattr(fused, "is_sound", lambda *_: True)
    qkv, chosen = noise(2, 65, 48), []

    def choose(qkv):
        chosen.append(fused.kernel_for(qkv, 2, None))
        return qkv

    split = jax.sharding.PartitionSpec(devices.AXIS)
    each = jax.shard_map(choose, mesh=devices.make_mesh(), in_specs=split, out_specs=split)
    for program in (choose, each):
        jax.eval_shape(program, qkv)
    assert chosen == [fused.by_cudnn, fused.by_pallas]
