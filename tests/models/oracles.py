"""Layers written again from their equations, slowly and in NumPy."""

import functools

import jax
import numpy as np
import scipy.special

KEY = jax.random.key(0)
softmax = functools.partial(scipy.special.softmax, axis=-1)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def random_variables(module, *inputs):
    rng = np.random.default_rng(1)

    def draw(path, leaf):
        values = 0.3 * rng.normal(size=leaf.shape).astype(np.float32)
        return np.asarray(1 + values**2 if path[-1].key == "var" else values)

    return jax.tree.map_with_path(draw, jax.eval_shape(lambda: module.init(KEY, *inputs)))


def run(module, x, *others, **keywords):
    """Its random parameters, and its output."""
    variables = random_variables(module, x, *others)
    apply = jax.jit(
        lambda x: module.apply(variables, x, *others, mutable="batch_stats", **keywords)
    )
    return variables.get("params"), jax.device_get(apply(x)[0])


def sources(function, x):
    """Which places of the first example have any effect on what `function` gives."""
    gradient = jax.jit(jax.grad(lambda x: (function(x) ** 2).sum()))(x)
    return np.abs(gradient[0]).sum(axis=-1) > 0


def close(found, expected, within=2e-5):
    np.testing.assert_allclose(found, expected, rtol=0, atol=within * np.abs(expected).max())


def dense(p, x):
    return x @ p["kernel"].astype(float) + p.get("bias", 0)


def gelu(x):
    return x * scipy.special.ndtr(x)


def mlp(p, x):
    return dense(p["down"], gelu(dense(p["up"], x)))


def standard(p, x, axes, epsilon=1e-5):
    centred = x - x.mean(axes, keepdims=True, dtype=float)
    return centred / np.sqrt(centred.var(axes, keepdims=True) + epsilon) * p["scale"] + p["bias"]


def layer_norm(p, x, epsilon=1e-5):
    return standard(p, x, -1, epsilon)


def batch_norm(p, x):
    return standard(p, x, tuple(range(x.ndim - 1)))


def depthwise(p, x):
    size, y = len(p["kernel"]), np.zeros(x.shape)
    padded = np.pad(x, [(0, 0), *[(size // 2,) * 2] * 2, (0, 0)])
    for i, j in np.ndindex(x.shape[1:3]):
        y[:, i, j] = (padded[:, i : i + size, j : j + size] * p["kernel"][:, :, 0]).sum(axis=(1, 2))
    return y + p.get("bias", 0)


def by_head(x, heads):
    return np.stack(np.split(x, heads, axis=-1), axis=-3)


def joined(x):
    return np.concatenate(list(np.moveaxis(x, -3, 0)), axis=-1)


def queries_keys_values(p, x, heads):
    return [by_head(part, heads) for part in np.split(dense(p["qkv"], x), 3, axis=-1)]


def scores(q, k):
    return q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5


def attention(p, x, heads, weigh=softmax):
    q, k, v = queries_keys_values(p, x, heads)
    return dense(p["out"], joined(weigh(scores(q, k)) @ v))


def refined(p, weights, scale):
    maps = np.moveaxis(weights, 1, -1)
    x = batch_norm(p["expand_norm"], dense(p["expand"], maps)).clip(0, 6)
    x = batch_norm(p["conv_norm"], depthwise(p["conv"], x)).clip(0, 6)
    x = batch_norm(p["reduce_norm"], dense(p["reduce"], x))
    return np.moveaxis(scale * batch_norm(p["norm"], maps + x), -1, 1)
