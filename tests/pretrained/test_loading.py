import json
import re
from pathlib import Path

import jax
import ml_dtypes
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

from research import models, pretrained
from research.base.errors import UserError
from research.models.layers.resizing import resize_table
from tests import checkpoints
from tests.checkpoints import CLASSES, MEAN, STD, write_timm, write_transformers

pytestmark = pytest.mark.usefixtures("hasty")
IMAGES = np.random.default_rng(0).integers(0, 256, (2, 20, 20, 3), np.uint8)


def outputs(loaded, inputs):
    return jax.jit(loaded.model.apply)(loaded.variables, inputs)


def test_timms_layout_gives_its_preprocessing_classes_and_logits(capsys):
    loaded, inputs = pretrained.load(write_timm()), checkpoints.as_timm_sees(IMAGES)
    np.testing.assert_allclose(loaded.preprocess(IMAGES), inputs, atol=1e-6)
    expected = checkpoints.vit_logits(checkpoints.vit_tensors(), inputs)
    np.testing.assert_allclose(outputs(loaded, inputs), expected, atol=1e-4)
    assert loaded.class_names == [*CLASSES]
    assert "Loaded hub: 32 tensors" in capsys.readouterr().err


def test_transformers_layout_squashes_and_gives_the_same_model(capsys):
    loaded, image = pretrained.load(write_transformers()), Image.fromarray(IMAGES[0, :13])
    squashed = np.asarray(image.resize((12, 12), Image.Resampling.BILINEAR))
    np.testing.assert_allclose(
        loaded.preprocess(image)[0], (squashed / 255 - MEAN) / STD, atol=1e-6
    )
    assert "do not depend on 1 more (pooler)" in capsys.readouterr().err
    other = pretrained.load(write_timm("other"))
    assert (loaded.model, loaded.class_names) == (other.model, other.class_names)
    jax.tree.map(np.testing.assert_array_equal, loaded.variables, other.variables)


def test_a_resnet_takes_its_kernels_and_running_statistics():
    tensors = checkpoints.resnet_tensors()
    loaded = pretrained.load(
        write_timm("hub", tensors, "resnet18", layers=[1, 1, 1]), image_size=35
    )
    inputs = loaded.preprocess(IMAGES)
    expected = checkpoints.resnet_logits(tensors, inputs)
    assert inputs.shape == (2, 35, 35, 3)
    np.testing.assert_allclose(
        outputs(loaded, inputs), expected, atol=1e-5 * np.abs(expected).max()
    )


def test_an_image_of_the_models_own_size_is_still_resized_and_cropped():
    images = IMAGES[:, :12, :12]
    found = pretrained.load(write_timm()).preprocess(images)
    np.testing.assert_allclose(found, checkpoints.as_timm_sees(images), atol=1e-6)


def test_a_thin_strip_is_not_enlarged_whole():
    strip = np.full((1, 1, 3_000_000, 3), 255, np.uint8)
    found = pretrained.load(write_timm()).preprocess(strip)
    np.testing.assert_allclose(found[0, 0, 0], (1 - np.array(MEAN)) / STD, rtol=1e-6)


def test_shards_of_bfloat16_are_read():
    folder, tensors = write_timm(), checkpoints.vit_tensors()
    (folder / "model.safetensors").unlink()
    places = {name: f"{number % 2}.safetensors" for number, name in enumerate(tensors)}
    for part in {*places.values()}:
        own = {n: t.astype(ml_dtypes.bfloat16) for n, t in tensors.items() if places[n] == part}
        save_file(own, folder / part)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    bias = pretrained.load(folder).variables["params"]["head"]["bias"]
    assert bias.dtype == np.float32
    np.testing.assert_allclose(bias, tensors["head.bias"], rtol=2**-8)


def test_every_fault_among_the_tensors_is_named_at_once():
    tensors = checkpoints.vit_tensors()
    tensors["blocks.1.ls1.gamma"] = tensors.pop("norm.bias")
    tensors["pos_embed"] = tensors["pos_embed"][:, 1:].copy()
    faults = (
        r"missing: norm.bias; unknown: blocks.1.ls1.gamma; of the wrong shape: pos_embed \(1, 9"
    )
    with pytest.raises(UserError, match=faults):
        pretrained.load(write_timm("hub", tensors))


def cut_short(name):
    path = write_timm() / name
    path.write_bytes(path.read_bytes()[:-9])
    return "hub"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: "no such thing", "not a file, a folder"),
        (lambda: "models/gone.safetensors", "not a file, a folder"),
        (lambda: write_timm() / "config.json", "not a .safetensors file"),
        (lambda: ".", "has no config.json"),
        (lambda: cut_short("model.safetensors"), "model.safetensors is cut short"),
        (lambda: cut_short("config.json"), "config.json is cut short"),
        (lambda: write_timm() / "model.safetensors", "give the folder that holds it"),
        (lambda: write_timm(architecture="vit_base_patch16_clip_224"), "architecture vit_base_pa"),
        (lambda: write_timm(act_layer="silu"), "model argument act_layer, which is not supported"),
        (lambda: write_timm(global_pool="max"), "global_pool=max"),
        (lambda: write_transformers(model_type="convnext"), "architecture convnext"),
        (lambda: write_transformers(hidden_act="gelu_new"), "hidden_act=gelu_new"),
        (lambda: write_transformers(architectures=["ViTForMaskedImageModeling"]), "ViTForMasked"),
    ],
)
def test_what_cannot_be_loaded_is_refused_in_a_line(source, message):
    with pytest.raises(UserError, match=re.escape(message)) as refusal:
        pretrained.load(source())
    assert "\n" not in str(refusal.value)


def test_a_new_size_and_head_are_logged_and_leave_the_rest(capsys):
    before = pretrained.load(write_timm()).variables["params"]
    loaded = pretrained.load("hub", image_size=20, num_classes=5, stochastic_depth=0.1)
    after, log = loaded.variables["params"], capsys.readouterr().err
    assert "Resized tokens/positions 3 x 3 to 5 x 5" in log
    assert "Reset the head: 5 outputs, where it had 3" in log
    assert (loaded.class_names, loaded.model.stochastic_depth) == ([*"01234"], 0.1)
    assert outputs(loaded, loaded.preprocess(IMAGES)).tolist() == [[0] * 5] * 2
    for name in ("class_token", "class_position"):
        np.testing.assert_array_equal(after["tokens"][name], before["tokens"][name])
    jax.tree.map(np.testing.assert_array_equal, after["block1"], before["block1"])
    with pytest.raises(UserError, match=r"without model\.window"):
        pretrained.load("hub", window=4)


def test_without_a_head_the_outputs_are_the_features():
    loaded, inputs = pretrained.load(write_timm(), num_classes=0), checkpoints.as_timm_sees(IMAGES)
    expected = checkpoints.vit_features(checkpoints.vit_tensors(), inputs)
    np.testing.assert_allclose(outputs(loaded, inputs), expected, atol=1e-4)


@pytest.mark.parametrize("antialias", [False, True])
def test_resized_positions_keep_their_axes(antialias):
    by_row = np.broadcast_to(np.arange(4.0)[:, None, None], (4, 8, 2))
    resized = resize_table("positions", by_row, (8, 4, 2), antialias)
    assert resized.shape == (8, 4, 2)
    assert np.ptp(resized, axis=1).max() < 1e-6
    assert np.all(np.diff(resized[:, 0, 0]) > 0)


def test_positions_are_resized_as_pillow_and_pytorch_do():
    table = np.random.default_rng(0).normal(size=(7, 5, 1)).astype(np.float32)
    expected = Image.fromarray(table[..., 0]).resize((9, 3), Image.Resampling.BICUBIC)
    np.testing.assert_allclose(
        resize_table("positions", table, (3, 9), True)[..., 0], expected, atol=1e-6
    )
    # Halfway between two samples, PyTorch's kernel weighs its four neighbours -3, 19, 19, -3.
    impulse = np.eye(8)[4].reshape(8, 1, 1)
    assert (32 * resize_table("positions", impulse, (4, 1), False)).ravel().tolist() == [
        0,
        -3,
        19,
        0,
    ]


def test_a_shrunken_window_keeps_the_bias_of_each_offset_and_a_wider_one_interpolates():
    model = models.create("swin_micro", 2, width=4, depths=(1,), heads=(1,))
    shapes = jax.eval_shape(model.init, jax.random.key(0), np.zeros((1, 12, 12, 3)))
    old = shapes["params"]["stage0_block0"]["mixer"]["relative_bias"].shape
    offsets = (10 * np.arange(-2, 3)[:, None] + np.arange(-2, 3)).reshape(old)
    assert resize_table("relative_bias", offsets, (3, 1, 1), True).ravel().tolist() == [-10, 0, 10]
    assert resize_table("relative_bias", offsets, (9, 9, 1), True)[4, 4] == pytest.approx(0)


def test_an_exported_file_reads_back_and_shows_damage():
    loaded = pretrained.load(write_timm())
    pretrained.export(loaded, "one.safetensors")
    again = pretrained.load("one.safetensors")
    assert (again.model, again.head, again.digest) == (loaded.model, loaded.head, loaded.digest)
    content = Path("one.safetensors").read_bytes()
    Path("one.safetensors").write_bytes(content[:-4] + bytes(4))
    with pytest.raises(UserError, match="checksum is wrong"):
        pretrained.load("one.safetensors")
