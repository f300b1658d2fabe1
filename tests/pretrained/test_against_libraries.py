"""From the image file to the outputs, we give what timm and transformers do."""

import re
import socket
from pathlib import Path

import jax
import matplotlib
import numpy as np
import pytest
import sklearn.datasets
from PIL import Image

from research import models, pretrained

pytestmark = pytest.mark.slow
_GETADDRINFO = socket.getaddrinfo


@pytest.fixture
def photos():
    """Landscape and portrait, a large one, and some whose crops start on half a pixel."""
    folder = Path(sklearn.datasets.__file__).parent / "images"
    hopper = Path(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg")
    Image.open(hopper).resize((1531, 2047)).save("large.jpg")
    for width in (433, 435, 437):
        Image.open(folder / "china.jpg").crop((0, 0, width, 300)).save(f"{width}.png")
    Image.open(hopper).convert("L").resize((57, 91)).save("grey.png")
    return [folder / "china.jpg", folder / "flower.jpg", hopper, *sorted(Path().glob("*.*g"))]


def by_timm(model, photos, **given):
    import timm.data
    import torch

    transform = timm.data.create_transform(**timm.data.resolve_data_config(given, model=model))
    inputs = torch.stack([transform(Image.open(photo).convert("RGB")) for photo in photos])
    with torch.no_grad():
        return inputs.permute(0, 2, 3, 1).numpy(), model.eval()(inputs).numpy()


def by_transformers(model, name, photos, **keywords):
    import torch
    import transformers

    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    images = [Image.open(photo).convert("RGB") for photo in photos]
    inputs = processor(images, return_tensors="pt")["pixel_values"]
    with torch.no_grad():
        found = model.eval()(inputs, **keywords)
    outputs = found.logits if "logits" in found else found.last_hidden_state[:, 0]
    return inputs.permute(0, 2, 3, 1).numpy(), outputs.numpy()


def check(loaded, photos, inputs, outputs, within):
    ours = loaded.preprocess(photos)
    np.testing.assert_allclose(ours, inputs, rtol=0, atol=1e-6)
    found = np.asarray(jax.jit(loaded.model.apply)(loaded.variables, ours))
    print(f"{loaded.name}: {np.abs(ours - inputs).max():.1e} {np.abs(found - outputs).max():.1e}")
    assert np.abs(outputs[0] - outputs[1]).max() > 30 * within
    np.testing.assert_allclose(found, outputs, rtol=0, atol=within)
    return found


def disturbed(model):
    """Initial biases are 0 and attention is nearly uniform, which would hide mistakes."""
    import torch

    torch.manual_seed(0)
    for key, tensor in model.state_dict(keep_vars=True).items():
        if tensor.is_floating_point() and "mask" not in key:
            spread = 0.5 if re.search("bias_table|gamma|layer_scale", key) else 0.04
            tensor.data += torch.randn_like(tensor) * spread
    return model


@pytest.mark.parametrize(
    "name",
    [
        "google/vit-base-patch16-224",
        "microsoft/swin-tiny-patch4-window7-224",
        "microsoft/resnet-50",
        "facebook/dinov2-small",
        "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
        "timm/deit_tiny_patch16_224.fb_in1k",
        "timm/vit_small_patch14_dinov2.lvd142m",
        "timm/swin_tiny_patch4_window7_224.ms_in1k",
        "timm/resnet18.a1_in1k",
        "timm/resnet50.a1_in1k",
    ],
)
def test_hub_models_match_on_photographs(name, photos, monkeypatch):
    timm, transformers = pytest.importorskip("timm"), pytest.importorskip("transformers")
    monkeypatch.setattr(socket, "getaddrinfo", _GETADDRINFO)
    loaded, names = pretrained.load(name), []
    if name.startswith("timm/"):
        inputs, outputs = by_timm(timm.create_model(f"hf-hub:{name}", pretrained=True), photos)
        names = list(map(timm.data.ImageNetInfo().index_to_description, range(1000)))
    elif "dinov2" in name:
        inputs, outputs = by_transformers(
            transformers.AutoModel.from_pretrained(name), name, photos
        )
    else:
        model = transformers.AutoModelForImageClassification.from_pretrained(name)
        inputs, outputs = by_transformers(model, name, photos)
        names = [model.config.id2label[number] for number in range(1000)]
    found = check(loaded, photos, inputs, outputs, 1e-3)
    np.testing.assert_array_equal(np.argsort(-found)[:, :5], np.argsort(-outputs)[:, :5])
    assert loaded.class_names == ([] if "dinov2" in name else names)


def saved_by_timm(name, **arguments):
    timm = pytest.importorskip("timm")
    model = disturbed(timm.create_model(name, **arguments))
    timm.models._hub.save_for_hf(model, "saved", model_args=arguments, safe_serialization=True)
    return timm.create_model("local-dir:saved", pretrained=True)


@pytest.mark.parametrize(
    ("ours", "name"),
    [
        ("vit_tiny", "vit_tiny_patch16_224"),
        ("vit_small", "vit_small_patch16_224"),
        ("vit_base", "vit_base_patch16_224"),
        ("tnt_small", "tnt_s_patch16_224"),
        ("tnt_base", "tnt_b_patch16_224"),
        ("swin_tiny", "swin_tiny_patch4_window7_224"),
        ("swin_small", "swin_small_patch4_window7_224"),
        ("swin_base", "swin_base_patch4_window7_224"),
        ("resnet18", "resnet18"),
        ("resnet34", "resnet34"),
        ("resnet50", "resnet50"),
        ("hybrid_vit_base", "vit_base_r50_s16_224"),
        *((f"crossvit_{size}", f"crossvit_{size}_240") for size in ("tiny", "small", "base")),
        ("mixer_small", "mixer_s16_224"),
        ("mixer_base", "mixer_b16_224"),
        ("resmlp_12", "resmlp_12_224"),
        ("poolformer_s12", "poolformer_s12"),
    ],
)
def test_named_models_are_timms(ours, name, photos):
    inputs, outputs = by_timm(saved_by_timm(name, num_classes=1000), photos[:2])
    loaded = pretrained.load("saved")
    assert loaded.model == models.create(ours, num_classes=1000)
    check(loaded, photos[:2], inputs, outputs, 1e-4 * max(1, np.abs(outputs).max() / 10))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("vit_tiny_patch16_224", {"depth": 2, "img_size": (64, 96), "num_classes": 7}),
        ("vit_small_patch32_384", {"depth": 2, "global_pool": "avg", "qkv_bias": False}),
        ("vit_large_patch16_224", {"depth": 1}),
        ("deit3_medium_patch16_224", {"depth": 2}),
        ("deit3_huge_patch14_224", {"depth": 1}),
        ("deit_tiny_distilled_patch16_224", {"depth": 2}),
        ("vit_small_patch14_reg4_dinov2", {"depth": 2, "img_size": 98}),
        ("tnt_s_patch16_224", {"depth": 2, "img_size": (48, 96), "embed_dim": 96}),
        ("swin_large_patch4_window12_384", {"depths": (2, 2, 1, 1)}),
        ("swin_tiny_patch4_window7_224", {"img_size": (224, 448), "depths": (2, 2, 2, 2)}),
        ("mixer_b32_224", {}),
        ("resmlp_24_224", {}),
        ("poolformer_s36", {}),
        ("resnet26", {}),
        ("resnet101", {"layers": (1, 2, 1, 1)}),
    ],
)
def test_timms_variants_match(name, arguments, photos):
    inputs, outputs = by_timm(saved_by_timm(name, **arguments), photos)
    check(pretrained.load("saved"), photos, inputs, outputs, 1e-4 * max(1, np.abs(outputs).max()))


@pytest.mark.parametrize("side", [128, 288])
def test_positions_are_resized_as_timm_does(side, photos):
    saved_by_timm("vit_tiny_patch16_224", depth=2)
    import timm

    theirs = timm.create_model("local-dir:saved", pretrained=True, img_size=side)
    check(pretrained.load("saved", side), photos, *by_timm(theirs, photos, img_size=side), 1e-4)


_SMALL = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 3}


@pytest.mark.parametrize(
    ("model", "config", "processor", "settings"),
    [
        ("ViTModel", _SMALL | {"intermediate_size": 100}, "ViT", {}),
        ("ViTForImageClassification", _SMALL, "ViT", {"size": {"height": 320, "width": 320}}),
        ("DeiTModel", _SMALL, "DeiT", {}),
        ("DeiTForImageClassification", _SMALL, "DeiT", {"do_normalize": False}),
        ("DeiTForImageClassificationWithTeacher", _SMALL, "DeiT", {}),
        ("Dinov2ForImageClassification", _SMALL | {"image_size": 98}, "Bit", {}),
        ("Dinov2WithRegistersModel", _SMALL | {"image_size": 512}, "Bit", {}),
        ("Dinov2WithRegistersForImageClassification", _SMALL, "Bit", {"resample": 2}),
        ("SwinForImageClassification", {"embed_dim": 24, "depths": [2, 2, 2, 2]}, "ViT", {}),
        (
            "ResNetForImageClassification",
            {"layer_type": "basic", "hidden_sizes": [64, 128], "depths": [1, 2]},
            "ConvNext",
            {},
        ),
    ],
)
def test_transformers_variants_match(model, config, processor, settings, photos):
    transformers = pytest.importorskip("transformers")
    kind = getattr(transformers, model)
    theirs = disturbed(kind(kind.config_class(**config, num_labels=5)))
    theirs.save_pretrained("saved", max_shard_size="200KB")
    getattr(transformers, f"{processor}ImageProcessorPil")(**settings).save_pretrained("saved")
    resizing = {"interpolate_pos_encoding": True} if "size" in settings else {}
    inputs, outputs = by_transformers(theirs, "saved", photos, **resizing)
    check(pretrained.load("saved"), photos, inputs, outputs, 1e-4 * max(1, np.abs(outputs).max()))
