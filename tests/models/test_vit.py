"""The ViT's keys, on the whole model."""

import jax
import numpy as np
import pytest

from research import models, pretrained
from research.data.normalization import Normalization
from research.data.preprocessor import Preprocessor
from research.experiments.catalog import shipped
from research.models.config import ModelConfig
from research.models.summary import summarize
from research.pretrained.model import Head, Pretrained
from tests.models import oracles as o
from tests.models.oracles import KEY, close, noise, random_variables, run

pytestmark = pytest.mark.usefixtures("hasty")
CHOICES = list(shipped("studies/vit_choices").variants.values())


def small(**keys):
    return models.create(
        "vit_micro", 3, **{"width": 8, "heads": 2, "depth": 2, "patch_size": 2} | keys
    )


def trained_logits(keys, **how):
    model, images = small(**keys), noise(3, 4, 6, 2)
    variables = random_variables(model, images)
    return jax.jit(lambda: model.apply(variables, images, True, mutable="batch_stats", **how)[0])()


@pytest.mark.parametrize("change", CHOICES[1:], ids=str)
def test_a_choice_changes_the_model_and_the_short_last_block_does_not(change):
    keys = {key.removeprefix("model."): value for key, value in change.items()}
    short, whole = (trained_logits(keys, method="encode", stages=on).pooled for on in (False, True))
    close(short, whole)
    assert not np.allclose(whole, trained_logits({}, method="encode").pooled, atol=1e-3)


@pytest.mark.parametrize(
    "position", ["none", "learned", "sincos", "relative", "convolutional", "rotary"]
)
def test_only_a_vit_without_positions_cannot_tell_where_patches_are(position):
    image = 3 * noise(1, 4, 6, 2)
    _, (first, moved) = run(small(position=position), np.vstack([image, np.roll(image, 2, axis=2)]))
    assert np.allclose(first, moved, rtol=0, atol=1e-6) == (position == "none")


@pytest.mark.parametrize(
    ("keys", "final_norm"),
    [({}, True), ({"norm_place": "post"}, False), ({"shortcut": "rezero"}, False)],
)
def test_the_mean_is_of_the_patches_and_only_pre_norm_has_a_final_norm(keys, final_norm):
    p, features = run(small(readout="mean", **keys), noise(2, 4, 6, 2), method="encode")
    mean = features.stages[-1].mean(axis=(1, 2))
    assert "class_token" not in p["tokens"]
    close(features.pooled, o.layer_norm(p["norm"], mean, 1e-6) if final_norm else mean)


def test_rezero_starts_as_the_identity():
    model, images = small(shortcut="rezero"), noise(1, 4, 4, 1)
    features = jax.jit(lambda: model.init_with_output(KEY, images, method="encode")[0])()
    np.testing.assert_array_equal(*features.stages)


@pytest.mark.parametrize(("size", "widths"), [(16, [48, 96, 192, 384]), (6, [48]), (7, [48])])
def test_a_convolutional_stem_gives_the_patches_grid(size, widths):
    stems = (small(stem=s, patch_size=size, width=384) for s in ("convolutions", "patches"))
    ours, usual = (summarize(model, (30, 45, 3)).variables["params"] for model in stems)
    assert ours["tokens"]["positions"].shape == usual["tokens"]["positions"].shape
    layers = ours["stem"]["convolutions"]
    assert [layers[name]["kernel"].shape[-1] for name in layers if "conv" in name] == widths


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("mixer=pooling position=rotary", "model.mixer=pooling has none"),
        ("mixer=mlp position=relative", "model.mixer=mlp has none"),
        ("shortcut=rezero norm=rmsnorm", "has no norms"),
        ("shortcut=rezero norm_place=post", "has no norms"),
        ("shortcut=augmented norm_place=post", "needs model.norm_place=pre"),
        ("shortcut=augmented width=30", "multiple of 4"),
        ("position=sincos width=30", "multiple of 4"),
        ("position=rotary heads=16", "head dimension that is divisible by 4, not 6"),
        ("position=convolutional depth=1", "needs a second"),
        ("position=relative depth=1", "needs a second"),
        ("readout=two_tokens", "needs a register"),
        ("heads=5", "cannot be split into 5 heads"),
        ("name=shuffle_micro depths=1", "differ in length"),
        ("name=crossvit_micro widths=48", "needs two values"),
        ("name=refiner_micro patch_size=7", "must be even"),
    ],
)
def test_senseless_keys_are_refused_before_the_data_is_read(flags, message, command):
    given = [f"--config.model.{flag}" for flag in flags.split()]
    status, output = command("--config=vit", "--config.data.source=absent", *given)
    assert status == 1
    assert message in output


def test_a_key_without_effect_makes_no_further_runs(command):
    axes = "--sweep=model.mixer=pooling,knn", "--sweep=model.neighbors=2,4"
    assert "3 runs of 3 variants" in command("--config=vit", *axes, "--dry_run")[1]


def test_a_rezero_vit_survives_export():
    keys = {"width": 6, "depth": 1, "shortcut": "rezero"}
    model, images = ModelConfig("vit_micro", **keys), noise(2, 7, 7, 1)
    variables, scaling = random_variables(model.build(0), images), Normalization((0,), (1,), True)
    pretrained.export(
        Pretrained("own", model, variables, Preprocessor((7, 7, 1)), scaling, Head()),
        "a.safetensors",
    )
    loaded = pretrained.load("a.safetensors")
    close(loaded.model.apply(loaded.variables, images), model.build(0).apply(variables, images))
