"""timm's checkpoints: what their config.json means."""

import re
from pathlib import Path
from typing import Any

from research.data.images import ResizeConfig
from research.data.preprocessor import Preprocessor
from research.models.config import ModelConfig
from research.pretrained import layout, timm_names
from research.pretrained.layout import Layout, Table, UnsupportedError
from research.pretrained.model import Head

Config = dict[str, Any]
Family = tuple[ModelConfig, Table]

_UNUSED = "relative_position_index|attn_mask|num_batches_tracked"
# Of `model_args`: those that change no output, and those that preprocessing and the head cover.
_HARMLESS = re.compile(
    r"\w*drop_\w*rate|(dynamic_|strict_)?img_size|in_chans|num_classes|weight_init"
)


_VIT_SIZES = {  # Width, depth and heads.
    "tiny": (192, 12, 3),
    "small": (384, 12, 6),
    "medium": (512, 12, 8),
    "base": (768, 12, 12),
    "large": (1024, 24, 16),
    "huge": (1280, 32, 16),
}
_RESNET_SIZES = {
    "18": ModelConfig("resnet18"),
    "26": ModelConfig("resnet18", bottleneck=True),
    "34": ModelConfig("resnet34"),
    "50": ModelConfig("resnet50"),
    "101": ModelConfig("resnet50", depths=(3, 4, 23, 3)),
    "152": ModelConfig("resnet50", depths=(3, 8, 36, 3)),
}


def _vit(name: re.Match[str], given: Config) -> Family:
    width, depth, heads = _VIT_SIZES[name["size"]]
    sizes: Config = {
        "patch_size": int(name["patch"]),
        "width": width,
        "depth": depth,
        "heads": heads,
    }
    model = ModelConfig("vit_base", **sizes).changed(
        _taken(given, "patch_size depth mlp_ratio qkv_bias", embed_dim="width", num_heads="heads")
    )
    if name["kind"] == "deit3" or name["dino"]:
        model.shortcut = "layerscale"
    leading = 0 if name["kind"] == "deit3" or name["registers"] else 2 if name["distilled"] else 1
    table = {**timm_names.VIT, **layout.tokens("cls_token", "pos_embed", leading)}
    model.registers = 4 if name["registers"] else 1 if name["distilled"] else 0
    if name["distilled"]:
        model.readout = "two_tokens"
        table |= layout.distillation_token("dist_token", "pos_embed")
        table |= layout.two_heads("head", "head_dist")
    elif given.get("global_pool") == "avg":
        model.readout, model.unread_token, table["norm"] = "mean", True, "fc_norm"
        del given["global_pool"]
    return model, table


def _swin(name: re.Match[str], given: Config) -> Family:
    large: Config = {"width": 192, "heads": (6, 12, 24, 48)} if name["size"] == "large" else {}
    model = ModelConfig(f"swin_{'base' if large else name['size']}", window=name["window"], **large)
    renamed = {"embed_dim": "width", "num_heads": "heads", "window_size": "window"}
    return model.changed(_taken(given, "patch_size depths mlp_ratio", **renamed)), timm_names.SWIN


def _tnt(name: re.Match[str], given: Config) -> Family:
    renamed = {"embed_dim": "width", "inner_dim": "inner_width"}
    renamed |= {"num_heads_outer": "heads", "num_heads_inner": "inner_heads"}
    model = ModelConfig("tnt_small" if name["size"] == "s" else "tnt_base")
    return model.changed(_taken(given, "patch_size depth mlp_ratio", **renamed)), timm_names.TNT


def _resnet(name: re.Match[str], given: Config) -> Family:
    return _RESNET_SIZES[name["size"]].changed(
        _taken(given, "", layers="depths")
    ), timm_names.RESNET


def _hybrid(name: re.Match[str], given: Config) -> Family:
    return ModelConfig("hybrid_vit_base", **_taken(given, "depth")), timm_names.HYBRID


def _crossvit(name: re.Match[str], given: Config) -> Family:
    return ModelConfig(f"crossvit_{name['size']}"), timm_names.CROSSVIT


def _mixer(name: re.Match[str], given: Config) -> Family:
    width, depth = {"s": (512, 8), "b": (768, 12), "l": (1024, 24)}[name["size"]]
    return ModelConfig(
        "mixer_base", patch_size=name["patch"], width=width, depth=depth
    ), timm_names.MIXER


def _resmlp(name: re.Match[str], given: Config) -> Family:
    return ModelConfig("resmlp_12", depth=name["depth"]), timm_names.RESMLP


def _poolformer(name: re.Match[str], given: Config) -> Family:
    depths = [int(name["depth"]) // 6 * share for share in (1, 1, 3, 1)]
    return ModelConfig("poolformer_s12", depths=depths), timm_names.POOLFORMER


_FAMILIES = {  # With the pooling that each has by default.
    rf"(?P<kind>vit|deit3?)_(?P<size>{'|'.join(_VIT_SIZES)})(?P<distilled>_distilled)?"
    r"_patch(?P<patch>\d+)(?P<registers>_reg4)?_(224|384|(?P<dino>dinov2))": (_vit, "token"),
    r"swin_(?P<size>tiny|small|base|large)_patch4_window(?P<window>\d+)_\d+": (_swin, "avg"),
    r"tnt_(?P<size>s|b)_patch16_224": (_tnt, "token"),
    rf"resnet(?P<size>{'|'.join(_RESNET_SIZES)})": (_resnet, "avg"),
    r"vit_base_r50_s16_(224|384)": (_hybrid, "token"),
    r"crossvit_(?P<size>tiny|small|base)_240": (_crossvit, "token"),
    r"mixer_(?P<size>[sbl])(?P<patch>16|32)_224": (_mixer, "avg"),
    r"resmlp_(?P<depth>12|24|36)_224": (_resmlp, "avg"),
    r"poolformer_s(?P<depth>12|24|36)": (_poolformer, "avg"),
}


def describe(config: Config) -> Layout:
    given, inputs = dict(config.get("model_args", {})), config.get("pretrained_cfg", config)
    channels, *size = inputs["input_size"]
    if inputs.get("fixed_input_size") and (own := given.get("img_size")):
        size = own if isinstance(own, list) else [own, own]
    for pattern, (family, pooling) in _FAMILIES.items():
        if name := re.fullmatch(pattern, config["architecture"]):
            model, table = family(name, given)
            layout.require(given, global_pool=pooling)
            break
    else:
        raise UnsupportedError(f"the architecture {config['architecture']}")
    if unknown := [key for key in given if key != "global_pool" and not _HARMLESS.fullmatch(key)]:
        raise UnsupportedError(f"the model argument {unknown[0]}")
    if (mode := inputs.get("crop_mode", "center")) not in ("center", "squash"):
        raise UnsupportedError(f"crop_mode={mode}")
    kept = inputs.get("crop_pct", 0.875)
    framing = ResizeConfig(
        kept, mode == "squash", inputs.get("interpolation", "bicubic"), as_timm=True
    )
    preprocessor = Preprocessor((*size, given.get("in_chans", channels)), framing=framing)
    scaling = layout.eight_bit(inputs["mean"], inputs["std"])
    return Layout(model, table, preprocessor, scaling, _head(config, inputs), _UNUSED)


def _taken(given: Config, same: str, **renamed: str) -> Config:
    """Takes out of `model_args` what we have keys for, by the same names or by others."""
    names = {key: key for key in same.split()} | renamed
    return {ours: given.pop(theirs) for theirs, ours in names.items() if theirs in given}


def _head(config: Config, inputs: Config) -> Head:
    """timm's ImageNet checkpoints leave their classes to be understood."""
    count, names = config["num_classes"], config.get("label_names") or inputs.get("label_names")
    if not names and count == 1000 and "in1k" in inputs.get("tag", ""):
        names = Path(__file__).with_name("imagenet_classes.txt").read_text("utf-8").splitlines()
    by_number = (
        names if isinstance(names, dict) else {str(n): name for n, name in enumerate(names or ())}
    )
    classes = tuple(str(by_number.get(str(number), number)) for number in range(count))
    return Head(count, classes, "other" if count == 1 else "auto")
