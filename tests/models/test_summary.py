import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest

from research import models
from research.base.errors import UserError
from research.models.summary import summarize


class Convolutions(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Conv(8, (3, 3), strides=2, name="first")(x)
        x = nn.Conv(8, (3, 3), feature_group_count=4, name="grouped")(x)
        return nn.Dense(5, name="last")(x.mean(axis=(1, 2)))


class Misfit(nn.Module):
    @nn.compact
    def __call__(self, x):
        return x @ self.param("w", nn.initializers.ones, (7, 3))


def test_a_users_layers_are_counted():
    layers = summarize(Convolutions(), (10, 12, 3)).layers
    assert [(layer.name, layer.output, layer.parameters, layer.flops) for layer in layers] == [
        ("first", (5, 6, 8), 27 * 8 + 8, 30 * 8 * 27),
        ("grouped", (5, 6, 8), 18 * 8 + 8, 30 * 8 * 18),
        ("last", (5,), 45, 40),
    ]


def test_repeated_blocks_take_a_row_each_and_the_rows_add_up():
    found = summarize(models.create("tnt_micro", 10), (32, 32, 3))
    rows = found.table().splitlines()[1:-1]
    counts = [[int(cell.replace(",", "")) for cell in row.split()[-2:]] for row in rows]
    assert [sum(column) for column in zip(*counts, strict=True)] == [found.parameters, found.flops]
    assert [row.split()[:4] for row in rows if "outer2" in row] == [
        ["outer2", "as", "in", "outer0"]
    ]


def test_a_model_larger_than_memory_is_not_allocated():
    found = summarize(models.create("mlp", 10, hidden=(10**6, 10**6)), (784,))
    assert "kernel (1000000, 1000000)" in found.table()
    assert found.flops == 10**12 + 794 * 10**6


@pytest.mark.parametrize(
    ("model", "shape", "message"),
    [
        (
            nn.Sequential([nn.Dense(5), Misfit()]),
            (4,),
            r"layers_1 fails on .*\(2, 5\).*\(5,\) and \(7,\)",
        ),
        (models.create("kvt_micro", 3, neighbors=18), (28, 28, 1), "block0/mixer .* 17 tokens"),
        (models.create("vit_base", 3), (8, 8, 1), r"\(2, 8, 8, 1\): a patch of 16 x 16"),
        (models.create("tnt_micro", 3), (8,), "needs images"),
        (nn.Sequential([nn.Dense(5), jnp.sum]), (4,), "a row for each example"),
    ],
)
def test_a_mismatch_names_the_layer_and_the_shapes(model, shape, message):
    with pytest.raises(UserError, match=message):
        summarize(model, shape)


def test_a_position_table_is_not_taken_for_its_transpose():
    model = models.create("vit_micro", 3, depth=1)
    variables = summarize(model, (14, 28, 1)).variables
    with pytest.raises(Exception, match="positions"):
        jax.eval_shape(model.apply, variables, jnp.zeros((1, 28, 14, 1)))
