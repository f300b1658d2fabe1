"""What sets each family apart, against its equations or by what can reach what."""

import functools

import jax
import numpy as np
import pytest

from research import models
from research.models import crossvit, hybrid, refiner, regionvit, shuffle, vt
from research.models.completion import completions
from research.models.layers.attention import Attention
from research.models.layers.windows import WindowAttention
from research.models.tnt import Words
from tests.models import oracles as o
from tests.models.oracles import KEY, close, noise, random_variables, run, sources

pytestmark = pytest.mark.usefixtures("hasty")
ATTENTION = functools.partial(Attention, 2)


def test_tnts_words_see_only_their_own_patch():
    layer, patches = Words(size=4, width=3), noise(1, 2, 2, 16, 16, 1)
    variables = random_variables(layer, patches)
    found = sources(lambda x: layer.apply(variables, x)[0, 1, 0], patches)
    assert found.any(axis=(2, 3)).tolist() == [[False, False], [True, False]]


def test_a_shuffle_blocks_convolution_links_neighbouring_windows():
    block = shuffle.ShuffleBlock(functools.partial(WindowAttention, 2, 3), 1, reach=3)
    variables = random_variables(block, x := noise(1, 9, 9, 4), False, None)
    found = sources(lambda x: block.apply(variables, x, False, None)[0, 2, 0], x)
    assert np.array_equal(found, np.pad(np.ones((6, 3)), ((0, 3), (0, 6))))


def test_shuffles_second_blocks_reach_across_the_image():
    def reach(depth):
        model = models.create("shuffle_micro", 2, width=8, window=2, depths=depth, heads=1)
        variables = random_variables(model, x := noise(1, 64, 8, 1))
        corner = lambda x: model.apply(variables, x, method="encode").stages[0][0, 0, 0]  # noqa: E731
        return np.flatnonzero(sources(corner, x).any(axis=1)).max()

    assert reach(1) < 16
    assert reach(2) > 32


def test_a_region_block_shares_its_attention_and_hides_the_padding():
    block = regionvit.RegionBlock(ATTENTION, 2, heads=2, window=2, size=(3, 3))
    p, found = run(block, x := noise(2, 4, 5, 8), False, None)
    x = x.astype(float)
    x[:, :, 0] += o.attention(p["mixer"], o.layer_norm(p["regional_norm"], x[:, :, 0]), 2)
    for region, corner in enumerate(2 * np.array([*np.ndindex(2, 2)])):
        real = [(n + 1, at) for n, at in enumerate(np.ndindex(2, 2)) if (corner + at < 3).all()]
        rows, bias = [0, *dict(real)], np.zeros((2, len(real) + 1, len(real) + 1))
        for i, j in np.ndindex(len(real), len(real)):
            bias[:, i + 1, j + 1] = p["relative_bias"][*np.subtract(real[i][1], real[j][1]) + 1]
        z = x[:, region, rows]
        weigh = lambda scores, bias=bias: o.softmax(scores + bias)  # noqa: E731
        z = z + o.attention(p["mixer"], o.layer_norm(p["mixer_norm"], z), 2, weigh)
        close(found[:, region, rows], z + o.mlp(p["mlp"], o.layer_norm(p["mlp_norm"], z)))


def test_refiners_blocks_share_their_maps():
    sizes = {"patch_size": 4, "width": 8, "heads": 2, "stem_width": 1}
    model, images = models.create("refiner_micro", 3, **sizes), noise(4, 8, 12, 1)
    p, found = run(model, images, True)
    stem = refiner.Stem(4, 8, 1)
    grid = stem.apply({"params": p["stem"]}, images, True, mutable="batch_stats")[0]
    first = np.tile(p["tokens"]["class_token"] + p["tokens"]["class_position"], (4, 1, 1))
    x, weights = (
        np.hstack([first, (np.array(grid, float) + p["tokens"]["positions"]).reshape(4, 6, 8)]),
        0,
    )
    for number in range(4):
        own = p[f"block{number}"]
        mixer, u = own["mixer"], o.layer_norm(own["mixer_norm"], x / 2, 1e-6)
        if number % 2:
            used, v = o.refined(mixer["refine"], weights, 0.5), o.by_head(o.dense(mixer["v"], u), 2)
        else:
            q, k, v = o.queries_keys_values(mixer, u, 2)
            used = weights = o.softmax(o.scores(q, k)) + 0.5 * weights
        x = x + 2 * o.dense(mixer["out"], o.joined(used @ v))
        x = x + 2 * own["mlp_scale"] * o.mlp(own["mlp"], o.layer_norm(own["mlp_norm"], x / 2, 1e-6))
    x, head = o.layer_norm(p["norm"], x, 1e-6), p["head"]
    close(
        found, o.dense(head["token"], x[:, 0]) + o.dense(head["patches"], x[:, 1:]).max(1) / 2, 1e-4
    )


def test_visual_transformers_follow_their_equations():
    model = vt.VTResNet(3, width=4, depths=(1,), tokens=3, stem_size="small")
    p, features = run(model, noise(1, 3, 4, 1), method="encode")
    x, tokens = features.stages[0].reshape(12, 4).astype(float), None
    for number in range(2):
        own, relate = p[f"tokenizer{number}"], p[f"transformer{number}"]
        if number:
            query, key = (p["projector0"][name] for name in ("query", "key"))
            x = x + o.softmax(o.dense(query, x) @ o.dense(key, tokens).T) @ tokens
        weights = o.dense(own["recurrent"], tokens).T if number else own["filter"]["kernel"]
        t = o.softmax((x @ weights).T) @ x
        t = t + o.softmax(o.dense(relate["query"], t) @ o.dense(relate["key"], t).T) @ t
        tokens = t + o.dense(relate["down"], o.dense(relate["up"], t).clip(0))
    close(features.pooled[0], tokens.mean(axis=0))
    close(features.stages[-1].reshape(12, 4), x)


def test_the_hybrids_trunk_ignores_its_weights_mean_and_the_rest_of_the_batch():
    trunk, images = hybrid.Trunk(4, (1, 1)), noise(2, 12, 12, 1)
    variables = random_variables(trunk, images)
    moved = jax.tree.map(lambda leaf: leaf + (leaf.ndim == 4), variables)
    apply = jax.jit(trunk.apply)
    close(
        apply(moved, images * np.float32([1, 9])[:, None, None, None])[0],
        apply(variables, images)[0],
        1e-3,
    )


def test_a_class_token_visits_the_other_streams_patches():
    own, other = noise(2, 5, 4), noise(2, 3, 8, seed=1)
    p, found = run(crossvit.Visit(ATTENTION, 1), (own, other), False, None)

    def converted(name, token):
        return o.dense(p[name], o.gelu(o.layer_norm(p[f"{name}_norm"], token)))

    x = np.hstack([converted("there", own[:, :1]), other[:, 1:]])
    x = x + o.attention(p["mixer"], o.layer_norm(p["mixer_norm"], x), 2)
    close(found, np.hstack([converted("back", x[:, :1]), own[:, 1:]]))


@pytest.mark.parametrize("name", ["crossvit_micro", "refiner_micro"])
def test_a_dense_layer_can_take_the_place_of_two_heads(name):
    model, images = models.create(name, 3), noise(2, 8, 8, 1)
    variables = random_variables(model, images)
    pooled = jax.jit(lambda: model.apply(variables, images, method="encode").pooled)()
    head = {"kernel": noise(pooled.shape[1], 3), "bias": noise(3)}
    variables["params"]["head"] = model.as_head(**head)
    close(jax.jit(model.apply)(variables, images), o.dense(head, np.array(pooled)))


@pytest.fixture(scope="module")
def igpt():
    model = models.create("igpt_micro", 2, colours=3, patch_size=1, width=8, depth=2, heads=2)
    variables = random_variables(model, noise(1, 2, 2, 1))
    return model, variables | {"palette": {"colours": np.float32([[-1], [0], [1]])}}


def every_image():
    return np.float32([*np.ndindex(3, 3, 3, 3)]).reshape(81, 2, 2, 1) - 1


def test_igpt_is_causal_so_the_chances_of_all_images_sum_to_one(igpt):
    model, variables = igpt
    found = jax.jit(functools.partial(model.apply, method="log_likelihoods"))
    chances = np.exp(found(variables, every_image() + 0.4))
    assert chances.prod(axis=1).sum() == pytest.approx(1, abs=1e-5)
    assert [len(np.unique(column.round(6))) for column in chances.T] == [3, 9, 27, 81]
    fresh = jax.jit(model.init)(KEY, every_image())
    close(found(fresh, every_image()), -np.log(3))


def test_igpts_features_are_the_mean_of_the_marked_layer(igpt):
    model, variables = igpt
    p, image = variables["params"], every_image()[[5]]  # Of the colours 0, 0, 1 and 2.
    own = p["tokens"]
    x = np.vstack([own["start_token"], own["embedding"][[0, 0, 1]]]) + own["positions"].reshape(
        4, 8
    )
    x = x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5) * p["block0"]["mixer_norm"]["scale"]
    marked = variables | {"probe": {"layer": np.float32([1, 0, 0])}}
    close(jax.jit(lambda: model.apply(marked, image, method="encode").pooled)()[0], x.mean(axis=0))


def test_completions_are_drawn_from_the_model_and_never_see_the_lower_half(igpt):
    model, variables = igpt
    variables = variables | {"params": jax.tree.map(lambda leaf: 2 * leaf, variables["params"])}
    images, complete = every_image()[:9], jax.jit(functools.partial(completions, model))
    drawn, other = (np.array(complete(variables, images[[n] * 1000])) for n in (0, 8))
    np.testing.assert_array_equal(drawn[:, 1:], other[:, 1:])
    assert (other[:, 0] == images[8]).all()
    assert (drawn[:, :, 0] == -1).all()
    chances = np.exp(model.apply(variables, images, method="log_likelihoods")[:, 2:].sum(axis=1))
    shares = [(drawn[:, 1:] == image).all(axis=(2, 3, 4)).mean() for image in images]
    np.testing.assert_allclose(shares, chances, atol=0.03)
