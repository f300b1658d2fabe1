import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

from research import models
from research.models.rollout import attention_maps
from tests.helpers import SMALL_MODELS, slow_but
from tests.models.oracles import KEY, noise, random_variables

pytestmark = pytest.mark.usefixtures("hasty")
SMALL = {
    "vit_micro": {"width": 12, "depth": 2},
    "tnt_micro": {"width": 12, "inner_width": 4, "depth": 2},
    "swin_micro": {"width": 8, "depths": (2, 1)},
}


def test_every_family_has_a_small_form_for_the_tests():
    assert {name for name in models.MODELS if name.endswith("_micro")} == SMALL_MODELS.keys()


@pytest.mark.parametrize("size", [(32, 32), (112, 112), (96, 160), (5, 9)])
def test_swins_window_of_seven_takes_any_size(size):
    model, images = (
        models.create("swin_tiny", 5, width=6, heads=(1, 1, 1, 1), depths=(2, 2, 2, 1)),
        noise(1, *size, 3),
    )
    logits = jax.jit(model.apply)(random_variables(model, images), images)
    assert logits.shape == (1, 5)
    assert np.isfinite(logits).all()


@pytest.mark.parametrize("name", slow_but(SMALL_MODELS, *SMALL, "poolformer_micro", without="igpt"))
def test_every_pixel_of_an_odd_grey_image_reaches_the_logits(name):
    model, images = models.create(name, 3, **SMALL_MODELS[name]), noise(2, 17, 30, 1)
    variables = random_variables(model, images)
    reach = jax.jit(jax.grad(lambda x: model.apply(variables, x)[0, 0]))(images)
    assert np.all(reach[0] != 0)
    assert np.all(reach[1] == 0)


@pytest.mark.parametrize("name", SMALL)
def test_logits_are_the_head_on_the_full_encoders_features(name):
    model, images = models.create(name, 3, **SMALL[name]), noise(2, 32, 16, 3)
    variables = random_variables(model, images)
    features = jax.jit(lambda x: model.apply(variables, x, method="encode"))(images)
    head = variables["params"]["head"]
    expected = features.pooled @ head["kernel"] + head["bias"]
    np.testing.assert_allclose(jax.jit(model.apply)(variables, images), expected, atol=1e-5)
    last = {"vit_micro": (5, 3, 12), "tnt_micro": (4, 2, 12), "swin_micro": (4, 2, 16)}[name]
    assert [len(features.stages), features.stages[-1].shape] == [2, (2, *last)]


def test_the_short_last_block_can_be_initialised_and_watched():
    model, images = models.create("vit_micro", 3, **SMALL["vit_micro"]), noise(2, 14, 14, 1)
    short = {"method": "encode", "stages": False}
    variables = jax.eval_shape(lambda: model.init(KEY, images, **short))
    _, kept = jax.eval_shape(
        lambda v: model.apply(v, images, **short, mutable="attention"), variables
    )
    assert [weights.shape[2:] for weights in jax.tree.leaves(kept)] == [(5, 5), (1, 5)]


@pytest.mark.parametrize("name", slow_but(SMALL_MODELS, "vit_micro", without="resnet"))
def test_remat_recomputes_and_changes_no_gradient(name):
    images, gradients = noise(4, 16, 16, 1), []
    for remat in (False, True):
        model = models.create(
            name, 3, **SMALL_MODELS[name], dropout=0.2, stochastic_depth=0.3, remat=remat
        )
        variables = random_variables(model, images)
        apply = functools.partial(model.apply, train=True, rngs=KEY, mutable="batch_stats")
        gradient = jax.jit(jax.grad(lambda v, apply=apply: apply(v, images)[0].sum()))
        assert ("optimization_barrier" in gradient.lower(variables).as_text()) == remat
        gradients.append(gradient(variables))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), *gradients)


def test_applying_a_model_leaves_numpy_weights_as_they_were():
    model, images = models.create("vit_micro", 3, width=6, depth=1), noise(1, 7, 7, 1)
    variables = random_variables(model, images)
    model.apply(variables, images)
    jax.tree.map(np.testing.assert_array_equal, variables, random_variables(model, images))


def test_stochastic_depth_drops_whole_branches_and_only_in_training():
    model = models.create("vit_micro", 3, width=6, depth=2, stochastic_depth=0.5)
    images = np.repeat(noise(1, 7, 7, 1), 200, axis=0)
    variables = random_variables(model, images)
    outcomes = [
        len(np.unique(np.round(model.apply(variables, images, train=train, rngs=KEY)[:, 0], 4)))
        for train in (False, True)
    ]
    assert outcomes == [1, 4]  # The first block is never dropped, and the second has two branches.


def test_rollout_multiplies_the_blocks_in_their_order():
    model, images = models.create("vit_micro", 3, width=6, depth=11), noise(1, 14, 21, 1)
    variables = jax.tree.map(lambda leaf: 3 * leaf, random_variables(model, images))
    kept = model.apply(variables, images, method="encode", mutable="attention")[1]["attention"]
    product = np.eye(7)
    for number in range(11):
        product = (
            (kept[f"block{number}"]["mixer"]["weights"][0][0].mean(0) + np.eye(7)) / 2 @ product
        )
    found = attention_maps(model, variables, images)[0]
    np.testing.assert_allclose(found, product[0, 1:].reshape(2, 3), atol=1e-6)


@pytest.mark.parametrize(
    ("initializer", "mean", "deviation"),
    [
        ("zeros", 0, 0),
        ("constant", 0.01, 0),
        ("small_normal", 0, 0.01),
        ("large_normal", 0, 1),
        ("xavier", 0, (2 / 500) ** 0.5),
        ("he", 0, (2 / 400) ** 0.5),
        ("lecun", 0, (1 / 400) ** 0.5),
        ("orthogonal", 0, (1 / 400) ** 0.5),
    ],
)
def test_initializers_have_their_textbook_spread(initializer, mean, deviation):
    model = models.create("mlp", 2, hidden=100, initializer=initializer)
    layer = model.init(KEY, jnp.zeros((1, 400)))["params"]["layer0"]
    kernel = np.asarray(layer["kernel"], float)
    assert kernel.mean() == pytest.approx(mean, abs=deviation / 50 + 1e-8)
    assert kernel.std() == pytest.approx(deviation, rel=0.02, abs=1e-8)
    assert np.allclose(kernel.T @ kernel, np.eye(100), atol=1e-4) == (initializer == "orthogonal")
    assert not layer["bias"].any()


@pytest.mark.parametrize(
    ("activation", "formula"),
    [
        ("sigmoid", scipy.special.expit),
        ("tanh", np.tanh),
        ("relu", lambda z: np.maximum(z, 0)),
        ("gelu", lambda z: z * scipy.special.ndtr(z)),
    ],
)
def test_an_mlp_applies_its_activation(activation, formula):
    model, x = models.create("mlp", 2, hidden=9, activation=activation), 3 * noise(4, 5)
    variables = random_variables(model, x)
    first, head = (variables["params"][name] for name in ("layer0", "head"))
    expected = formula(x @ first["kernel"] + first["bias"]) @ head["kernel"] + head["bias"]
    np.testing.assert_allclose(model.apply(variables, x), expected, atol=2e-6)
