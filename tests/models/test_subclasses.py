"""Fast paths step aside for a user's subclass."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from research import models
from research.base import devices
from research.models.layers import attend, fused
from research.models.layers.attention import Attention
from research.models.vit import ViT
from tests.helpers import SMALL_MODELS
from tests.models.oracles import close, noise, random_variables

pytestmark = pytest.mark.usefixtures("hasty")
IMAGES, SMALL = noise(2, 8, 8, 3), {"width": 12, "depth": 2, "heads": 2, "patch_size": 4}


def over_queries(self, q, k, bias):
    """The first query's weights depend on all the queries."""
    return attend.softmax(attend.scores(q, k, bias), axis=-2)


class Columnwise(Attention):
    weigh = nn.nowrap(lambda *given: over_queries(*given))


class WithOwnAttention(ViT):
    @nn.nowrap
    def _mixer(self, size, train):
        return functools.partial(Columnwise, self.heads)


class ReadsTheLastToken(ViT):
    @nn.nowrap
    def _read_out(self, x, leading, train):
        return x[:, -1]


def check_every_path_agrees(model):
    variables = random_variables(model, IMAGES)
    encode = functools.partial(model.apply, variables, IMAGES, method="encode")
    close(encode(stages=False).pooled, encode(stages=True).pooled)
    return encode(stages=False).pooled


@pytest.mark.parametrize("kind", [WithOwnAttention, ReadsTheLastToken])
def test_the_last_block_of_a_subclass_computes_every_token(kind):
    found = check_every_path_agrees(kind(3, **SMALL))
    assert np.abs(found - check_every_path_agrees(ViT(3, **SMALL))).max() > 0.01


@pytest.mark.parametrize("name", ["vit_micro", "tnt_micro", "hybrid_vit_micro", "subnet"])
def test_a_replaced_weigh_is_used_in_every_block(name, monkeypatch):
    monkeypatch.setattr(Attention, "weigh", over_queries)
    keys = SMALL_MODELS.get(name, {}) or {"patch_size": 4}
    check_every_path_agrees(models.create(name, 3, **keys))


@pytest.mark.parametrize("queries", [None, 1])
def test_a_subclass_gets_its_own_weights_under_each_fast_path(queries, monkeypatch):
    monkeypatch.setattr(devices, "gpu_generation", lambda: 9)
    monkeypatch.setattr(fused, "supports_flash", lambda *_: True)
    layer, x = Columnwise(heads=2), noise(2, 5, 8)
    variables = random_variables(layer, x)
    expected, _ = jax.jit(functools.partial(layer.apply, mutable="attention"))(variables, x)
    close(layer.apply(variables, jnp.asarray(x), queries=queries), expected[:, :queries])
