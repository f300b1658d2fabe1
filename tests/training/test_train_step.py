"""Each way of running a step gives the plain step's result."""

import dataclasses

import flax.linen as nn
import jax
import numpy as np
import pytest
import scipy.special
from jax.sharding import Mesh

from research.base.devices import AXIS
from research.base.errors import UserError
from research.data.dataset import load_dataset
from research.experiments.setup import Setup
from research.experiments.shared import Shared
from research.models.param_utils import dropout_by_example
from research.training.data_parallel import DataParallel
from research.training.plan import Plan
from tests.helpers import training_config, write_blobs

pytestmark = pytest.mark.usefixtures("hasty")
SGD = {
    "optimizer__name": "sgd",
    "optimizer__momentum": 0,
    "optimizer__learning_rate": 1,
    "optimizer__warmup": 0,
    "optimizer__schedule": "constant",
}
VIT = {"model__name": "vit_micro", "model__width": 12, "model__depth": 2, "model__patch_size": 4}


class Normed(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(not train, momentum=0.0)(x)
        return nn.Dense(self.num_classes)(nn.Dropout(0.3, deterministic=not train)(x))


def set_up(**keys):
    config = training_config(**keys, data__validation_fraction=0.3)
    data = load_dataset(config.data)
    return Setup.of(config, Shared(data), data.train)


def states(setup, *counts):
    trainer = setup.trainer()
    found = [jax.device_get(trainer.init_state())]
    for count in counts:
        state = trainer.to_devices(jax.tree.map(np.copy, found[-1]))
        found.append(jax.device_get(trainer.train(state, count)))
    return found


def on(setup, devices, num_microbatches, bfloat16=False):
    mesh = Mesh(np.array(jax.devices()[:devices]), (AXIS,))
    parallel = DataParallel(mesh, num_microbatches, setup.plan.parallel.independent)
    return dataclasses.replace(setup, shared=Shared(setup.data), plan=Plan(parallel, bfloat16))


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def test_a_step_is_the_textbooks_with_smoothing_weights_and_a_short_batch():
    arrays = write_blobs(count=10)
    keys = {"normalize": "unit", "label_smoothing": 0.1, "class_weights": "1,2,5"}
    setup = set_up(model__name="linear", model__initializer="lecun", **SGD, **keys)
    before, after = (state.params["head"] for state in states(setup, 1))
    x, y = arrays["x_train"], arrays["y_train"]
    errors = scipy.special.softmax(x @ before["kernel"], axis=1) - (0.9 * np.eye(3)[y] + 0.1 / 3)
    errors *= np.array([1, 2, 5])[y, None] / 10
    np.testing.assert_allclose(after["kernel"], before["kernel"] - x.T @ errors, atol=1e-5)
    np.testing.assert_allclose(after["bias"], -errors.sum(axis=0), atol=1e-5)


def test_devices_and_parts_change_nothing_even_with_dropout_and_mixing():
    write_blobs(count=24, shape=(8, 8, 3))
    random = {
        "model__dropout": 0.2,
        "model__stochastic_depth": 0.3,
        "augment__cutmix": 1,
        "augment__flip": True,
    }
    setup = set_up(**VIT, **SGD | {"optimizer__learning_rate": 0.1}, **random)
    start, plain = states(on(setup, devices=1, num_microbatches=1), 2)
    split = states(on(setup, devices=2, num_microbatches=4), 2)[1]
    assert np.abs(flat(plain.params) - flat(start.params)).max() > 0.01
    np.testing.assert_allclose(flat(split.params), flat(plain.params), atol=2e-6)
    np.testing.assert_allclose(flat(split.totals), flat(plain.totals), rtol=1e-6)
    assert split.totals["count"] == 24


def test_each_example_and_layer_drops_its_own_values_with_or_without_remat():
    def dropped(_, x):
        return nn.Dropout(0.5, deterministic=False)(x)

    class Twice(nn.Module):
        layer: object

        @nn.compact
        def __call__(self, x):
            return jax.numpy.stack([self.layer(self, x), self.layer(self, x)])

    found, keys = [], jax.random.split(jax.random.key(0), 3)
    for layer in (dropped, nn.remat(dropped)):
        with dropout_by_example(keys):
            found.append(Twice(layer).apply({}, np.ones((3, 400), "f4")).reshape(6, -1))
    assert np.array_equal(*found)
    np.testing.assert_allclose(np.corrcoef(found[0]), np.eye(6), atol=0.2)
    np.testing.assert_allclose(found[0].mean(axis=1), 1, atol=0.2)


def test_bfloat16_gives_nearly_the_same_gradient_and_keeps_float32_weights():
    write_blobs(count=16, shape=(8, 8, 3))
    setup = set_up(**VIT, **SGD)
    steps = []
    for bfloat16 in (False, True):
        start, after = states(on(setup, 1, 1, bfloat16), 1)
        steps.append(flat(after.params) - flat(start.params))
        assert {leaf.dtype.name for leaf in jax.tree.leaves(after.params)} == {"float32"}
    assert 1e-4 < np.linalg.norm(steps[0] - steps[1]) / np.linalg.norm(steps[0]) < 0.03


def test_batchnorm_sees_the_whole_batch_across_devices():
    arrays = write_blobs(count=1024)
    setup = set_up(model__module=Normed, batch_size=1024, normalize="unit", **SGD)
    assert (setup.plan.parallel.mesh.size, setup.plan.parallel.num_microbatches) == (2, 1)
    two, one = (states(chosen, 1)[1] for chosen in (setup, on(setup, 1, 1)))
    np.testing.assert_allclose(
        two.model_state["batch_stats"]["BatchNorm_0"]["var"],
        arrays["x_train"].var(axis=0),
        rtol=1e-4,
    )
    np.testing.assert_allclose(flat(two.params), flat(one.params), atol=1e-5)


class Convolutional(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(not train, momentum=0.5)(nn.Conv(2, (3, 3))(x))
        return nn.Dense(self.num_classes)(nn.relu(x).mean(axis=(1, 2)))


def test_a_users_convolution_trains_outside_loops_to_the_same_weights():
    write_blobs(count=24, shape=(6, 6, 3))
    assert not set_up(model__name="resnet_micro").plan.parallel.unrolled
    setup = set_up(model__module=Convolutional, accumulation=2, ghost_batch_norm=True, **SGD)
    assert setup.plan.parallel.unrolled
    (start, unrolled), looped = states(setup, 3), states(on(setup, 1, 2), 3)[1]
    assert (unrolled.step, unrolled.totals["count"]) == (3, 40)
    assert np.abs(flat(unrolled.model_state) - flat(start.model_state)).max() > 0.01
    np.testing.assert_allclose(flat(unrolled[2:4]), flat(looped[2:4]), atol=1e-4)


def test_layer_decay_scales_each_level_of_a_step():
    write_blobs(count=16, shape=(8, 8, 3))
    steps = []
    for decay in (1, 0.5):
        start, after = states(set_up(**VIT, **SGD, optimizer__layer_decay=decay), 1)
        steps.append(
            {name: flat(after.params[name]) - flat(own) for name, own in start.params.items()}
        )
    shares = {"head": 1, "norm": 1, "block1": 0.5, "block0": 0.25, "tokens": 0.125, "stem": 0.125}
    assert steps[0].keys() == shares.keys()
    for name, share in shares.items():
        assert np.abs(steps[0][name]).max() > 1e-4
        np.testing.assert_allclose(steps[1][name], share * steps[0][name], atol=1e-6)


def test_accumulation_of_a_users_module_gives_the_whole_batchs_gradient():
    write_blobs()
    whole, num_microbatches = (
        states(set_up(model__module=nn.Dense(3), accumulation=n, **SGD), 1)[1] for n in (1, 4)
    )
    np.testing.assert_allclose(flat(num_microbatches.params), flat(whole.params), atol=1e-6)


def test_the_average_weighs_recent_steps_and_ignores_the_initial_weights():
    write_blobs()
    found = states(set_up(model__hidden=4, optimizer__ema=0.5, **SGD), 1, 1, 1)
    expected = np.average([flat(state.params) for state in found[1:]], axis=0, weights=[1, 2, 4])
    np.testing.assert_allclose(flat(found[-1].ema_variables), expected, atol=1e-6)


def test_grouping_steps_into_dispatches_changes_no_bit():
    write_blobs()
    setup = set_up(model__hidden=4, model__dropout=0.1, augment__mixup=0.4, steps=300)
    assert np.array_equal(flat(states(setup, 300)[-1]), flat(states(setup, 1, 12, 287)[-1]))


@pytest.mark.parametrize("model", [{"model__name": "resnet_micro"}, {"model__module": Normed}])
def test_accumulation_is_refused_where_batch_norm_would_change_the_gradient(model):
    write_blobs(shape=(6,) if "model__module" in model else (6, 6, 3))
    with pytest.raises(UserError, match="BatchNorm, so accumulation=2 would change its gradient"):
        set_up(**model, accumulation=2)
