import numpy as np
import pytest

from research.base.errors import UserError
from research.base.flags import parse_axes
from research.experiments.catalog import shipped
from research.experiments.study import Study, Uniform, members_of, partial_overrides


def members(overrides=None, axes=None, base="mlp", **fields):
    return members_of(Study(shipped(base), **fields), overrides or {}, axes or {})


def test_variants_grid_and_seeds_multiply():
    found = members(
        variants={"a": {}, "b": {"model.dropout": 0.5}}, grid={"batch_size": (8, 16)}, seeds=(3, 4)
    )
    assert [(m.label, m.seed, m.config.model.dropout, m.config.batch_size) for m in found] == [
        (f"{name}, batch_size={size}", seed, dropout, size)
        for name, dropout in (("a", 0), ("b", 0.5))
        for size in (8, 16)
        for seed in (3, 4)
    ]


def test_the_command_line_replaces_an_axis_or_fixes_it():
    fields = {"grid": {"batch_size": (8, 16), "steps": (1, 2)}, "seeds": (0, 1)}
    found = members({"steps": "5"}, {"batch_size": ["4"], "seed": ["7"]}, **fields)
    assert [(m.label, m.seed, m.config.steps, m.config.epochs) for m in found] == [
        ("batch_size=4", 7, 5, None)
    ]


def test_values_are_read_as_their_keys_read_them():
    axes = parse_axes(["model.hidden=[8,8],(4),2", "config.optimizer.l2=1e-3,0.001"])
    assert [m.label for m in members(axes=axes)] == [
        f"hidden={h}, l2=0.001" for h in ("8,8", "4", "2")
    ]


def test_a_key_is_set_where_it_exists_after_the_models_name():
    found = members(axes={"model.depth": ["1", "2"], "model.name": ["mlp", "vit_tiny"]})
    assert [m.label for m in found] == [
        "name=mlp",
        "depth=1, name=vit_tiny",
        "depth=2, name=vit_tiny",
    ]


def test_what_has_nothing_random_runs_once_and_on_the_trained_models_split():
    found = members(
        variants={name: shipped(name) for name in ("knn", "logistic", "mlp")}, seeds=(1, 2)
    )
    assert [(m.label, m.seed) for m in found] == [
        ("knn", None),
        ("logistic", None),
        ("mlp", 1),
        ("mlp", 2),
    ]
    assert found[0].config.validation == "split"


def test_keys_meant_for_minibatches_leave_a_solver_alone():
    variants = {name: shipped(name) for name in ("logistic", "mlp")}
    found = members({"epochs": "2"}, {"batch_size": ["8", "16"]}, variants=variants)
    assert [(m.label, m.config.steps, m.config.epochs) for m in found] == [
        ("logistic", 10_000, None),
        ("mlp, batch_size=8", None, 2),
        ("mlp, batch_size=16", None, 2),
    ]


def test_draws_follow_their_ranges_and_more_of_them_keep_the_first():
    random = {
        "optimizer.learning_rate": Uniform(1e-5, 1e-1, log=True),
        "batch_size": Uniform(1, 3),
        "model.activation": ["tanh", "relu"],
    }
    many = members(random=random, draws=400)
    assert [m.label for m in members(random=random, draws=5)] == [m.label for m in many[:5]]
    logs = np.log10([m.config.optimizer.learning_rate for m in many])
    np.testing.assert_allclose(np.quantile(logs, [0, 0.25, 0.5, 1]), [-5, -4, -3, -1], atol=0.3)
    assert len({(m.config.batch_size, m.config.model.activation) for m in many}) == 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grid": {"optimizer.weight_deacy": [1]}}, "Did you mean 'optimizer.weight_decay'"),
        ({"axes": {"learning_rate": ["1"]}}, "Did you mean 'optimizer.learning_rate'"),
        ({"variants": {"a": {"model.hiden": 3}}}, "Did you mean 'model.hidden'"),
        ({"overrides": {"epochs.x": "3"}}, "no keys of its own"),
        ({"grid": {"model.activation": "relu"}}, "needs a list"),
        ({"seeds": 3}, "needs a list"),
        ({"grid": {"loss_function": [max, min]}}, "the study's `variants`"),
        ({"random": {"seed": [1]}}, "both `random` and `draws`"),
        ({"overrides": {"seed": "1"}, "axes": {"seed": ["2"]}}, "given twice"),
        (
            {"variants": {"a": {"epochs": 1}}, "overrides": {"steps": "2"}},
            "cannot override that key",
        ),
        (
            {
                "variants": {n: shipped(n) for n in ("tnt", "swin")},
                "overrides": {"model.name": "mlp"},
            },
            "are the same",
        ),
        (
            {"base": "logistic", "axes": {"batch_size": ["1", "2"]}},
            "no effect under optimizer.name",
        ),
        ({"metric": "acuracy"}, "Did you mean 'accuracy'"),
        ({"grid": {"steps": range(1, 999), "seed": range(999)}}, "a study may have"),
    ],
)
def test_mistakes_are_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        members(**arguments)


@pytest.mark.parametrize("variant", [{"model.module": max}, {"model.name": "swin_micro"}])
def test_a_flag_that_would_shrink_only_some_variants_is_refused(variant):
    with pytest.raises(UserError, match=r"model\.depth would change some variants but not 'mine'"):
        members({"model.depth": "1"}, base="vit", variants={"plain": {}, "mine": variant})


def test_between_different_methods_the_table_says_whom_a_flag_reached():
    variants, flags = {name: shipped(name) for name in ("knn", "mlp", "vit")}, {"model.depth": "1"}
    found = members(flags, variants=variants)
    assert partial_overrides(found, flags) == ["model.depth=1 applies only to vit."]


def test_k_nn_with_and_without_a_limit_is_validated_on_one_cut():
    found = members(axes={"data.train_limit": ["100", "None"]}, base="knn")
    assert [member.config.validation for member in found] == ["split", "split"]
