"""cuDNN's attention. Without a GPU, XLA's form of it stands in."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from research.base import devices
from research.models.layers import fused
from research.models.layers.attention import Attention

pytestmark = pytest.mark.usefixtures("hasty")


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(jnp.bfloat16)


def error(found, right):
    found, right = np.asarray(found, float), np.asarray(right, float)
    return np.linalg.norm(found - right) / np.linalg.norm(right)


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
    def has_no_gradient(qkv, heads):
        return fused.plain(jax.lax.stop_gradient(qkv), heads)

    assert fused.agrees(functools.partial(fused.by_cudnn, implementation="xla"), 9, 8)
    assert not fused.agrees(has_no_gradient, 9, 8)
    assert fused.agrees(fused.by_cudnn, 64, 8) == (devices.gpu_generation() >= 8)
