import jax
import numpy as np
import pytest

from research import models
from research.models.subnet import GlobalAndLocal
from research.models.summary import summarize
from tests.models import oracles as o
from tests.models.oracles import KEY, close, noise, random_variables, run

pytestmark = pytest.mark.usefixtures("hasty")
SPACE = {"patch_sizes": (3, 2), "widths": (6, 10), "depths": (1, 2), "heads": (3, 4)}
SPACE |= {"local_heads": (0, 1, 2), "mlp_ratios": (0.7, 2), "head_width": 2}
IMAGES = noise(3, 5, 6, 2)


@pytest.fixture(scope="module")
def supernet():
    model = models.create("supernet", 4, **SPACE)
    return model, random_variables(model, IMAGES), jax.jit(model.apply)


def genomes(space):
    drawn = np.random.default_rng(0).integers(space.gene_sizes(), size=(4, len(space.gene_sizes())))
    return [space.largest(), space.corners()[5], *drawn]


def test_a_subnet_gives_the_supernets_logits_from_one_compiled_program(supernet):
    model, variables, apply = supernet
    for genome in genomes(space := model.space()):
        subnet = models.create("subnet", 4, **space.keys(genome))
        inherited = {"params": model.inherited(variables["params"], genome)}
        shapes = summarize(subnet, IMAGES.shape[1:])
        assert jax.tree.map(np.shape, inherited) == jax.tree.map(
            lambda a: a.shape, shapes.variables
        )
        assert space.cost(genome, IMAGES.shape[1:], 4) == (shapes.parameters, shapes.flops)
        chosen = variables | {"choice": {"genome": genome.astype(np.int32)}}
        close(apply(chosen, IMAGES), jax.jit(subnet.apply)(inherited, IMAGES))
    assert apply._cache_size() == 1


def test_a_supernets_flops_are_those_of_its_largest_subnet():
    model = models.create("supernet", 4, **SPACE | {"local_heads": 1})
    cost = model.space().cost(model.space().largest(), (5, 6, 2), 4)
    assert summarize(model, (5, 6, 2)).flops == cost.flops


def test_a_step_trains_one_subnets_slice_and_its_own_class_token(supernet):
    model, variables, _ = supernet

    @jax.jit
    @jax.grad
    def gradient(params, key):
        return model.apply(variables | {"params": params}, IMAGES, True, rngs={"step": key}).sum()

    seen = set()
    for key in jax.random.split(KEY, 40):
        grads = gradient(variables["params"], key)
        tokens = [np.count_nonzero(grads[f"patch{n}"]["tokens"]["class_token"]) for n in (2, 3)]
        assert min(tokens) == 0
        assert np.count_nonzero(grads["norm"]["scale"]) == max(tokens)
        seen.add((*tokens, bool(grads["block1"]["mlp"]["down"]["bias"].any())))
    assert len(seen) == 2 * 2 * 2


def test_local_heads_convolve_along_the_tokens():
    p, found = run(GlobalAndLocal(3, 1, 2), x := noise(2, 9, 5))
    value, gate = np.split(o.dense(p["gate"], x), 2, axis=-1)
    gated = np.pad(value / (1 + np.exp(-gate)), ((0, 0), (2, 2), (0, 0)))
    near = np.stack(
        [(gated[:, n : n + 5] * p["conv"]["kernel"][0, :, 0]).sum(1) for n in range(9)], 1
    )
    near = near + p["conv"]["bias"]
    close(
        found, o.attention(p["attention"], x, 2) + o.dense(p["project"], near / (1 + np.exp(-near)))
    )
