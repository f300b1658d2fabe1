"""For each family, timm's names for our layers."""

import numpy as np

from research.pretrained import layout
from research.pretrained.layout import Made, Table, whole


def _block(ours: str, theirs: str, attention: str = "mixer") -> Table:
    return {
        f"{ours}/mixer_norm": f"{theirs}.norm1",
        f"{ours}/{attention}/qkv": f"{theirs}.attn.qkv",
        f"{ours}/{attention}/out": f"{theirs}.attn.proj",
        f"{ours}/mlp_norm": f"{theirs}.norm2",
        f"{ours}/mlp/up": f"{theirs}.mlp.fc1",
        f"{ours}/mlp/down": f"{theirs}.mlp.fc2",
    }


VIT: Table = {
    "stem": "patch_embed.proj",
    "tokens/register_tokens": whole("reg_token"),
    **_block("block#", "blocks.#"),
    "block#/mixer_scale": whole("blocks.#.ls1.gamma"),
    "block#/mlp_scale": whole("blocks.#.ls2.gamma"),
    "norm": "norm",
    "head": "head",
}
SWIN: Table = {
    "stem": "patch_embed.proj",
    "stem_norm": "patch_embed.norm",
    **_block("stage#_block#", "layers.#.blocks.#", "mixer/attention"),
    "stage#_block#/mixer/relative_bias": whole(
        "layers.#.blocks.#.attn.relative_position_bias_table"
    ),
    "merge#/norm": "layers.#.downsample.norm",
    "merge#/project": "layers.#.downsample.reduction",
    "norm": "norm",
    "head": "head.fc",
}
TNT: Table = {
    "words/stem": "pixel_embed.proj",
    "words/positions": Made(("pixel_pos",), lambda shape, t: t.reshape(shape[::-1]).T),
    "sentences/words_norm": "norm1_proj",
    "sentences/project": "proj",
    "sentences/norm": "norm2_proj",
    **layout.tokens("cls_token", "patch_pos"),
    "inner#/mixer_norm": "blocks.#.norm_in",
    "inner#/mixer/qkv": ("blocks.#.attn_in.qk", "blocks.#.attn_in.v"),
    "inner#/mixer/out": "blocks.#.attn_in.proj",
    "inner#/mlp_norm": "blocks.#.norm_mlp_in",
    "inner#/mlp/up": "blocks.#.mlp_in.fc1",
    "inner#/mlp/down": "blocks.#.mlp_in.fc2",
    "join#/words_norm": "blocks.#.norm1_proj",
    "join#/project": "blocks.#.proj",
    "join#/norm": "blocks.#.norm2_proj",
    "outer#/mixer_norm": "blocks.#.norm_out",
    "outer#/mixer/qkv": ("blocks.#.attn_out.qk", "blocks.#.attn_out.v"),
    "outer#/mixer/out": "blocks.#.attn_out.proj",
    "outer#/mlp_norm": "blocks.#.norm_mlp",
    "outer#/mlp/up": "blocks.#.mlp.fc1",
    "outer#/mlp/down": "blocks.#.mlp.fc2",
    "norm": "norm",
    "head": "head",
}
RESNET: Table = {
    "stem": "conv1",
    "stem_norm": "bn1",
    "stage#_block#/conv#": "layer#+.#.conv#+",
    "stage#_block#/norm#": "layer#+.#.bn#+",
    "stage#_block#/shortcut": "layer#+.#.downsample.0",
    "stage#_block#/shortcut_norm": "layer#+.#.downsample.1",
    "head": "fc",
}

HYBRID: Table = {
    **VIT,
    **layout.tokens("cls_token", "pos_embed"),
    "trunk/stem": "patch_embed.backbone.stem.conv",
    "trunk/stem_norm": "patch_embed.backbone.stem.norm",
    **{
        f"trunk/stage#_block#/{ours}": f"patch_embed.backbone.stages.#.blocks.#.{theirs}"
        for ours, theirs in (
            ("conv#", "conv#+"),
            ("norm#", "norm#+"),
            ("shortcut", "downsample.conv"),
            ("shortcut_norm", "downsample.norm"),
        )
    },
}
MIXER: Table = {
    "stem": "stem.proj",
    "block#/mixer_norm": "blocks.#.norm1",
    "block#/mixer/up": "blocks.#.mlp_tokens.fc1",
    "block#/mixer/down": "blocks.#.mlp_tokens.fc2",
    "block#/mlp_norm": "blocks.#.norm2",
    "block#/mlp/up": "blocks.#.mlp_channels.fc1",
    "block#/mlp/down": "blocks.#.mlp_channels.fc2",
    "norm": "norm",
    "head": "head",
}
RESMLP: Table = {
    **MIXER,
    "block#/mixer/down": "blocks.#.linear_tokens",
    "block#/mixer_scale": whole("blocks.#.ls1"),
    "block#/mlp_scale": whole("blocks.#.ls2"),
    **{
        f"{ours}/{leaf}": whole(f"{MIXER[ours]}.{theirs}")
        for ours in ("block#/mixer_norm", "block#/mlp_norm", "norm")
        for leaf, theirs in (("scale", "alpha"), ("bias", "beta"))
    },
}
POOLFORMER: Table = {
    "stem": "stem.conv",
    "merge#": "stages.#.downsample.conv",
    **_block("stage#_block#", "stages.#.blocks.#"),
    "stage#_block#/mixer_scale": whole("stages.#.blocks.#.layer_scale1.scale"),
    "stage#_block#/mlp_scale": whole("stages.#.blocks.#.layer_scale2.scale"),
    "norm": "head.norm",
    "head": "head.fc",
}


def _stream(ours: str, theirs: int) -> Table:
    visit, fusion = f"round#_{ours}_visit", f"blocks.#.fusion.{theirs}"
    tokens = layout.tokens(f"cls_token_{theirs}", f"pos_embed_{theirs}")
    return {
        f"{ours}/stem": f"patch_embed.{theirs}.proj",
        **{f"{ours}/{path}": made for path, made in tokens.items()},
        **_block(f"round#_{ours}#", f"blocks.#.blocks.{theirs}.#"),
        f"{visit}/there_norm": f"blocks.#.projs.{theirs}.0",
        f"{visit}/there": f"blocks.#.projs.{theirs}.2",
        f"{visit}/mixer_norm": f"{fusion}.norm1",
        f"{visit}/mixer/qkv": tuple(f"{fusion}.attn.w{part}" for part in "qkv"),
        f"{visit}/mixer/out": f"{fusion}.attn.proj",
        f"{visit}/back_norm": f"blocks.#.revert_projs.{theirs}.0",
        f"{visit}/back": f"blocks.#.revert_projs.{theirs}.2",
        f"{ours}_norm": f"norm.{theirs}",
    }


CROSSVIT: Table = {
    **_stream("narrow", 0),
    **_stream("wide", 1),
    "head/kernel": Made(("head.0.weight", "head.1.weight"), lambda _, *both: np.hstack(both).T),
    "head/bias": Made(("head.0.bias", "head.1.bias"), lambda _, *both: np.stack(both)),
}
