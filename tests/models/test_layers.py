"""Each mechanism against its equations."""

import functools
import itertools

import jax
import numpy as np
import pytest
import scipy.linalg

from research.base.errors import UserError
from research.models.layers import attention_variants, mixing, positions
from research.models.layers.attention import Attention
from research.models.layers.block import Block
from research.models.layers.convolution import Conv, Depthwise
from research.models.layers.ends import AttentionPooling
from research.models.layers.norms import LayerNorm
from research.models.layers.windows import WindowAttention
from tests.models import oracles as o
from tests.models.oracles import close, noise, random_variables, run, sources

pytestmark = pytest.mark.usefixtures("hasty")
X = noise(3, 7, 16)  # A class token, and a grid of 2 x 3.
PLACES = [None, *np.ndindex(2, 3)]


def test_attention():
    p, found = run(Attention(2), X)
    close(found, o.attention(p, X, 2))


def test_reattention_mixes_heads_after_the_softmax():
    p, found = run(attention_variants.ReAttention(2, train=True), X)

    def weigh(scores):
        mixed = o.dense(p["across_heads"], np.moveaxis(o.softmax(scores), 1, -1))
        return np.moveaxis(o.batch_norm(p["map_norm"], mixed), -1, 1)

    close(found, o.attention(p, X, 2, weigh))


@pytest.mark.parametrize(("tokens", "neighbors", "kept"), [(7, None, 4), (7, 7, 7), (70, 9, 9)])
def test_knn_attention_keeps_exactly_k_keys_even_among_equals(tokens, neighbors, kept):
    x = noise(2, tokens, 8)
    x[1, 2:] = x[1, 1]

    def weigh(scores):
        worst = np.argsort(-scores.round(9), axis=-1, kind="stable")[..., kept:]
        np.put_along_axis(scores, worst, -np.inf, axis=-1)
        return o.softmax(scores)

    p, found = run(attention_variants.NearestAttention(2, neighbors=neighbors), x)
    close(found, o.attention(p, x, 2, weigh))


def test_knn_attention_refuses_more_keys_than_there_are():
    with pytest.raises(UserError, match="more than the 7 tokens"):
        run(attention_variants.NearestAttention(2, neighbors=8), X)


def test_the_refiner_convolves_the_map():
    p, found = run(attention_variants.RefinedAttention(2, train=True), X)
    close(found, o.attention(p, X, 2, lambda s: o.refined(p["refine"], o.softmax(s), 8**-0.5)))


def test_pooling_leaves_out_the_padding_and_subtracts_the_token():
    x = noise(2, 13, 3)
    grid, expected = x[:, 1:].reshape(2, 3, 4, 3), [x[:, 1:].mean(axis=1)]
    for i, j in np.ndindex(3, 4):
        expected.append(grid[:, max(i - 1, 0) : i + 2, max(j - 1, 0) : j + 2].mean(axis=(1, 2)))
    close(run(mixing.Pooling((3, 4)), x)[1], np.stack(expected, axis=1) - x)


@pytest.mark.parametrize("hidden", [5, None])
def test_a_token_mlp_acts_on_each_channel_alone(hidden):
    p, found = run(mixing.TokenMLP(hidden), X)
    for channel in range(16):
        own = X[..., channel]
        close(found[..., channel], o.mlp(p, own) if hidden else o.dense(p["down"], own))


def test_sines():
    table, rates = positions.posemb_sincos_2d((2, 5), 12), np.array([1, 1e-2, 1e-4])
    close(table[1, 4], np.hstack([f(at * rates) for at in (4, 1) for f in (np.sin, np.cos)]))


def test_a_relative_bias_goes_by_offset_and_spares_the_class_token():
    p, found = run(Attention(2, position="relative", grid=(2, 3)), X)
    bias = np.zeros((2, 7, 7))
    for (i, query), (j, key) in itertools.product(list(enumerate(PLACES))[1:], repeat=2):
        bias[:, i, j] = p["relative_bias"][query[0] - key[0] + 1, query[1] - key[1] + 2]
    close(found, o.attention(p, X, 2, lambda scores: o.softmax(scores + bias)))


def test_rotary_positions_turn_queries_and_keys_but_not_values_or_the_class_token():
    p, found = run(Attention(2, position="rotary", grid=(2, 3)), X)
    q, k, v = o.queries_keys_values(p, X, 2)
    turns = np.exp(1j * np.array([[x, x / 10, y, y / 10] for y, x in [(0, 0), *PLACES[1:]]]))
    q, k = ((part[..., :4] + 1j * part[..., 4:]) * turns for part in (q, k))
    scores = (q @ k.conj().swapaxes(-1, -2)).real / 8**0.5
    close(found, o.dense(p["out"], o.joined(o.softmax(scores) @ v)))


def test_convolutional_positions_spare_the_class_token():
    p, found = run(positions.ConvolutionalPositions((2, 3)), X)
    added = o.depthwise(p["conv"], X[:, 1:].reshape(3, 2, 3, 16)).reshape(3, 6, 16)
    close(found, X + np.pad(added, ((0, 0), (1, 0), (0, 0))))


def test_attention_pooling():
    p, found = run(AttentionPooling(2, 2.0, lambda name: LayerNorm(name=name)), X)
    k, v = (o.by_head(part, 2) for part in np.split(o.dense(p["kv"], X), 2, axis=-1))
    x = o.dense(p["out"], o.joined(o.softmax(o.scores(p["query_token"], k)) @ v))[:, 0]
    close(found, x + o.mlp(p["mlp"], o.layer_norm(p["mlp_norm"], x)))


NORMS = {
    "layernorm": o.layer_norm,
    "rmsnorm": lambda p, x: p["scale"] * x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5),
    "batchnorm": o.batch_norm,
    "example": lambda p, x: o.standard(p, x, (1, 2)),
    "affine": lambda p, x: p["scale"] * x + p["bias"],
}


def circulant_paths(p, u):
    kernels = [np.block([[scipy.linalg.circulant(c).T for c in r] for r in k]) for k in p["kernel"]]
    return sum(o.gelu(u @ k + b) for k, b in zip(kernels, np.split(p["bias"], 2), strict=True))


@pytest.mark.parametrize(
    ("norm", "post", "shortcut"),
    [
        *((norm, False, "plain") for norm in NORMS),
        ("layernorm", True, "plain"),
        ("rmsnorm", True, "layerscale"),
        *(("layernorm", False, shortcut) for shortcut in ("layerscale", "rezero", "augmented")),
    ],
)
def test_a_blocks_norms_and_shortcuts(norm, post, shortcut):
    block = Block(functools.partial(Attention, 2), 2, norm=norm, post_norm=post, shortcut=shortcut)
    (p, found), x = run(block, X, True, None), X.astype(float)
    for name, branch in (("mixer", functools.partial(o.attention, heads=2)), ("mlp", o.mlp)):
        f, normed = (
            functools.partial(g, p.get(own))
            for g, own in ((branch, name), (NORMS[norm], f"{name}_norm"))
        )
        scale = p[f"{name}_scale"] if shortcut == "layerscale" else 1
        if shortcut == "rezero":
            x = x + p["gate"] * f(x)
        elif shortcut == "augmented":
            x = 0.75 * (x + f(normed(x)) + circulant_paths(p[f"{name}_paths"], normed(x)))
        else:
            x = normed(x + scale * f(x)) if post else x + scale * f(normed(x))
    close(found, x)


@pytest.mark.parametrize(
    ("layer", "channels", "padding"),
    [
        (Conv(5, 3, 2), 2, [(1, 1)] * 2),
        (Conv(5, 3, 2, padding="SAME"), 256, "SAME"),
        (Conv(5, 8, 4, padding=3), 1, [(3, 3)] * 2),
        (Depthwise(3, 2, multiplier=2, use_bias=False), 3, [(1, 1)] * 2),
    ],
)
def test_a_cpus_convolutions_are_xlas(layer, channels, padding):
    variables = random_variables(layer, x := noise(2, 8, 11, channels))
    kernel, steps, axes = (
        variables["params"]["kernel"],
        (layer.stride,) * 2,
        ("NHWC", "HWIO", "NHWC"),
    )
    given = steps, padding, None, None, axes, channels // kernel.shape[2]
    expected = jax.lax.conv_general_dilated(x, kernel, *given)
    apply = functools.partial(layer.apply, variables)
    for found in jax.jit(lambda x: (apply(x), *jax.jvp(apply, [x], [x])))(x):  # It is linear.
        close(found, expected)


def reached(layer, side, y, x):
    variables = random_variables(layer, grid := noise(1, side, side, 4))
    found = sources(lambda grid: layer.apply(variables, grid)[0, y, x], grid)
    return {*map(tuple, np.argwhere(found).tolist())}


@pytest.mark.parametrize(("side", "near"), [(14, range(10, 14)), (8, range(3, 8))])
def test_a_shifted_window_does_not_join_opposite_corners(side, near):
    layer = WindowAttention(2, 7, "shifted")
    assert reached(layer, side, -1, -1) == {*itertools.product(near, near)}
    assert reached(layer, side, 0, 0) == {*np.ndindex(3, 3)}


def test_a_shuffled_window_is_spread_over_the_grid():
    found = reached(WindowAttention(2, 2, "shuffled"), 6, 1, 5)
    assert found == {*itertools.product((1, 4), (2, 5))}
