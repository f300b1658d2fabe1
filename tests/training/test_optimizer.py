import functools

import jax
import numpy as np
import optax
import pytest
from flax.traverse_util import flatten_dict

from research import models
from research.models.param_utils import weight_mask
from research.models.summary import summarize
from research.training import optimizer
from research.training.config import OptimizerConfig

pytestmark = pytest.mark.usefixtures("hasty")


def updated(params, gradients, examples=1, **keys):
    config = OptimizerConfig(**keys)
    hyperparams = optimizer.Hyperparams.of(config, 0, 10, examples, unit=1)
    update = jax.jit(functools.partial(optimizer.update, config, hyperparams, config.learning_rate))
    state = optimizer.initial_state(config, params)
    for grads in gradients:
        params, state = update(params, grads, state)
    return jax.device_get(params)


@pytest.mark.parametrize("rule", ["adamw", "sgd", "muon"])
@pytest.mark.parametrize(
    ("name", "size"), [("tnt_micro", {"depth": 1}), ("swin_micro", {"depths": (1, 1)})]
)
def test_decay_shrinks_kernels_and_nothing_else(name, size, rule):
    shapes = summarize(models.create(name, 3, **size), (16, 16, 1)).variables["params"]
    ones, zeros = (jax.tree.map(lambda s, v=v: np.full(s.shape, v, "f4"), shapes) for v in (1, 0))
    after = updated(ones, [zeros], name=rule, learning_rate=0.1, weight_decay=0.1)
    for path, leaf in flatten_dict(after).items():
        np.testing.assert_allclose(leaf, 0.99 if path[-1] == "kernel" else 1, rtol=1e-6)


def test_a_users_own_names_get_sensible_roles():
    names = ("w", "kernel", "bias", "pos_embedding", "cls", "cls_token", "pos", "compose")
    mask = weight_mask({name: np.zeros((2, 2)) for name in names} | {"gamma": np.zeros(2)})
    assert {name for name, marked in mask.items() if marked} == {"w", "kernel", "compose"}


GRADIENTS = np.random.default_rng(0).normal(size=(4, 3, 2)).astype("f4")


def after_gradients(**keys):
    start = {"kernel": np.ones((3, 2), "f4")}
    return updated(start, [{"kernel": g} for g in GRADIENTS], learning_rate=0.1, **keys)["kernel"]


def test_sgd_with_momentum_clipping_and_l2_follows_the_textbook():
    w, velocity = np.ones((3, 2)), 0
    for g in GRADIENTS:
        g = g + 2 / 50 * w
        velocity = 0.8 * velocity + g / max(1, np.linalg.norm(g) / 1.5)
        w = w - 0.1 * velocity
    found = after_gradients(name="sgd", momentum=0.8, clip=1.5, l2=2, examples=50)
    np.testing.assert_allclose(found, w, atol=1e-6)


def test_adamw_follows_the_paper():
    w, m, v = np.ones((3, 2)), 0, 0
    for t, g in enumerate(GRADIENTS, 1):
        m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g**2
        w = w - 0.1 * (m / (1 - 0.9**t) / np.sqrt(v / (1 - 0.99**t)) + 0.3 * w)
    np.testing.assert_allclose(after_gradients(beta2=0.99, weight_decay=0.3), w, atol=1e-5)


def test_muon_orthogonalises_hidden_layers_only():
    gradient = (np.random.default_rng(0).normal(size=(16, 8)) * np.geomspace(1, 20, 8)).astype("f4")
    params = {name: {"kernel": 0 * gradient} for name in ("stem", "block", "head")}
    after = updated(
        params, [jax.tree.map(lambda _: gradient, params)], name="muon", learning_rate=1
    )
    left, _, right = np.linalg.svd(gradient, full_matrices=False)
    along = np.diag(left.T @ -after["block"]["kernel"] @ right.T) / (0.2 * 16**0.5)
    assert 0.65 < along.min() < along.max() < 1.25
    for name in ("stem", "head"):
        assert np.ptp(after[name]["kernel"] * np.sign(gradient)) < 1e-4


def test_stacking_gives_each_weight_the_update_that_optax_gives_it_alone():
    shapes = {"a": (6, 4), "b": (4, 6), "c": (6, 4), "d": (3, 2, 1, 4)}
    random = np.random.default_rng(0)
    grads = [
        {k: {"kernel": random.normal(size=s).astype("f4")} for k, s in shapes.items()} for _ in "12"
    ]
    start = jax.tree.map(np.zeros_like, grads[0])
    found = updated(start, grads, name="muon", learning_rate=1)
    rule = optax.contrib.muon(1, beta=0.9, consistent_rms=0.2)
    expected, *matrices = jax.tree.map(lambda w: w.reshape(-1, w.shape[-1]), [start, *grads])
    state, update = rule.init(expected), jax.jit(rule.update)
    for gradient in matrices:
        change, state = update(gradient, state, expected)
        expected = optax.apply_updates(expected, change)
    for own, right in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(own.ravel(), right.ravel(), atol=1e-4)


def test_the_rate_warms_up_and_then_follows_its_schedule():
    config = OptimizerConfig(learning_rate=2, warmup=0.2)
    hyperparams = optimizer.Hyperparams.of(config, 0, 20, 1, 1)
    expected = [0.5, 1, 1.5, 2, *(1 + np.cos(np.pi * np.arange(16) / 16))]
    np.testing.assert_allclose(
        optimizer.learning_rate(config, hyperparams, np.arange(20)), expected, atol=1e-6
    )
    config.schedule = "linear"
    rates = optimizer.learning_rate(config, hyperparams, np.arange(4, 20))
    np.testing.assert_allclose(rates, np.linspace(2, 0, 17)[:-1], atol=1e-6)
    config.schedule = "constant"
    assert optimizer.learning_rate(config, hyperparams, 19) == 2
