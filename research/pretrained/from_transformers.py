"""transformers' checkpoints: what their configuration means, and their tensors' names."""

from typing import Any

from PIL import Image

from research.data.images import ResizeConfig
from research.data.normalization import Normalization
from research.data.preprocessor import Preprocessor
from research.models.config import ModelConfig
from research.pretrained import layout
from research.pretrained.files import Files
from research.pretrained.layout import Entry, Layout, Made, Table, UnsupportedError, require, whole
from research.pretrained.model import Head

Config = dict[str, Any]

_UNUSED = "mask_token|pooler|relative_position_index|num_batches_tracked"
_TOKEN, _POSITIONS = "embeddings.cls_token", "embeddings.position_embeddings"


def _block(ours: str, theirs: str, attention: str = "mixer", inner: str = "attention") -> Table:
    parts = tuple(f"{theirs}.attention.{inner}.{part}" for part in ("query", "key", "value"))
    return {
        f"{ours}/mixer_norm": f"{theirs}.layernorm_before",
        f"{ours}/{attention}/qkv": parts,
        f"{ours}/{attention}/out": f"{theirs}.attention.output.dense",
        f"{ours}/mlp_norm": f"{theirs}.layernorm_after",
        f"{ours}/mlp/up": f"{theirs}.intermediate.dense",
        f"{ours}/mlp/down": f"{theirs}.output.dense",
    }


_VIT: Table = {
    "stem": "embeddings.patch_embeddings.projection",
    **layout.tokens(_TOKEN, _POSITIONS),
    **_block("block#", "encoder.layer.#"),
    "norm": "layernorm",
}
_DEIT: Table = {
    **_VIT,
    **layout.tokens(_TOKEN, _POSITIONS, leading=2),
    **layout.distillation_token("embeddings.distillation_token", _POSITIONS),
}
_DINOV2: Table = {
    **_VIT,
    "tokens/register_tokens": whole("embeddings.register_tokens"),
    "block#/mixer_norm": "encoder.layer.#.norm1",
    "block#/mixer_scale": whole("encoder.layer.#.layer_scale1.lambda1"),
    "block#/mlp_norm": "encoder.layer.#.norm2",
    "block#/mlp/up": "encoder.layer.#.mlp.fc1",
    "block#/mlp/down": "encoder.layer.#.mlp.fc2",
    "block#/mlp_scale": whole("encoder.layer.#.layer_scale2.lambda1"),
}
_SWIN: Table = {
    "stem": "embeddings.patch_embeddings.projection",
    "stem_norm": "embeddings.norm",
    **_block("stage#_block#", "encoder.layers.#.blocks.#", "mixer/attention", "self"),
    "stage#_block#/mixer/relative_bias": whole(
        "encoder.layers.#.blocks.#.attention.self.relative_position_bias_table"
    ),
    "merge#/norm": "encoder.layers.#-.downsample.norm",
    "merge#/project": "encoder.layers.#-.downsample.reduction",
    "norm": "layernorm",
}
_RESNET: Table = {
    "stem": "embedder.embedder.convolution",
    "stem_norm": "embedder.embedder.normalization",
    "stage#_block#/conv#": "encoder.stages.#.layers.#.layer.#.convolution",
    "stage#_block#/norm#": "encoder.stages.#.layers.#.layer.#.normalization",
    "stage#_block#/shortcut": "encoder.stages.#.layers.#.shortcut.convolution",
    "stage#_block#/shortcut_norm": "encoder.stages.#.layers.#.shortcut.normalization",
}

# What each image processor does unless its file says otherwise.
_SQUASHED = {"height": 224, "width": 224}
_PROCESSORS: dict[str, Config] = {
    "ViT": {"size": _SQUASHED, "resample": 2},
    "DeiT": {"size": {"height": 256, "width": 256}, "crop_size": _SQUASHED, "do_center_crop": True},
    "Bit": {"size": {"shortest_edge": 224}, "crop_size": _SQUASHED, "do_center_crop": True},
    "ConvNext": {"size": {"shortest_edge": 384}, "crop_pct": 0.875},
}


def _vit(config: Config) -> ModelConfig:
    require(config, hidden_act="gelu", use_swiglu_ffn=False)
    dino, width = config["model_type"].startswith("dinov2"), config["hidden_size"]
    return ModelConfig(
        "vit_base",
        patch_size=config["patch_size"],
        width=width,
        depth=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        mlp_ratio=config["mlp_ratio"] if dino else config["intermediate_size"] / width,
        qkv_bias=config.get("qkv_bias", True),
        epsilon=config["layer_norm_eps"],
        shortcut="layerscale" if dino else "plain",
        registers=config.get("num_register_tokens", int(config["model_type"] == "deit")),
    )


def _swin(config: Config) -> ModelConfig:
    require(config, hidden_act="gelu", layer_norm_eps=1e-5, use_absolute_embeddings=False)
    same = {key: config[key] for key in ("patch_size", "depths", "mlp_ratio")}
    width, heads, window = (config[key] for key in ("embed_dim", "num_heads", "window_size"))
    return ModelConfig("swin_tiny", width=width, heads=heads, window=window, **same)


def _resnet(config: Config) -> ModelConfig:
    require(
        config, hidden_act="relu", downsample_in_first_stage=False, downsample_in_bottleneck=False
    )
    bottleneck, width = config["layer_type"] == "bottleneck", config["embedding_size"]
    return ModelConfig("resnet18", width=width, depths=config["depths"], bottleneck=bottleneck)


_FAMILIES = {  # With the image processor that each has by default.
    "vit": (_vit, _VIT, "ViT"),
    "deit": (_vit, _DEIT, "DeiT"),
    "dinov2": (_vit, _DINOV2, "Bit"),
    "dinov2_with_registers": (_vit, _DINOV2, "Bit"),
    "swin": (_swin, _SWIN, "ViT"),
    "resnet": (_resnet, _RESNET, "ConvNext"),
}


def describe(config: Config, files: Files) -> Layout:
    kind, task = config["model_type"], (config.get("architectures") or ["Model"])[0]
    classifies = "ForImageClassification" in task
    if kind not in _FAMILIES or not (classifies or task.endswith("Model")):
        raise UnsupportedError(f"the architecture {task if kind in _FAMILIES else kind}")
    family, table, processor = _FAMILIES[kind]
    model, head = family(config), Head()
    if classifies:
        head, table = _head(config), {key: _within(kind, entry) for key, entry in table.items()}
        table["head"] = "classifier.1" if kind == "resnet" else "classifier"
        if kind.startswith("dinov2"):
            model.readout = "token_and_mean"
        if task.endswith("WithTeacher"):
            model.readout = "two_tokens"
            table |= layout.two_heads("cls_classifier", "distillation_classifier")
    size, framing, scaling = _preprocessing(files.read_json("preprocessor_config.json"), processor)
    own = config.get("image_size", size)
    own = tuple(own) if isinstance(own, list | tuple) else (own, own)
    if own != size and size[0] != size[1]:
        raise UnsupportedError(f"a model for images of {own} with preprocessing to {size}")
    preprocessor = Preprocessor((*own, config.get("num_channels", 3)), framing=framing)
    antialias, side = kind == "dinov2_with_registers", None if own == size else size[0]
    return Layout(model, table, preprocessor, scaling, head, _UNUSED, antialias, side)


def _within(module: str, entry: Entry) -> Entry:
    if isinstance(entry, Made):
        return entry._replace(names=tuple(f"{module}.{name}" for name in entry.names))
    return tuple(f"{module}.{name}" for name in ([entry] if isinstance(entry, str) else entry))


def _head(config: Config) -> Head:
    labels = config.get("id2label", {"0": "LABEL_0", "1": "LABEL_1"})
    one_class = config.get("problem_type") in (None, "single_label_classification")
    names = tuple(str(labels[str(number)]) for number in range(len(labels)))
    return Head(len(names), names, "auto" if one_class and len(names) > 1 else "other")


def _preprocessing(
    saved: Config, usual: str
) -> tuple[tuple[int, int], ResizeConfig, Normalization]:
    named = saved.get("image_processor_type") or saved.get("feature_extractor_type") or usual
    kind = named.partition("ImageProcessor")[0].removesuffix("FeatureExtractor")
    if kind not in _PROCESSORS:
        raise UnsupportedError(f"the image processor {named}")
    steps = _PROCESSORS[kind] | {key: value for key, value in saved.items() if value is not None}
    require(steps, do_resize=True, do_pad=False)
    resized, squash = _sides(steps["size"], "height" in _PROCESSORS[kind]["size"])
    size = _sides(steps["crop_size"], True)[0] if steps.get("do_center_crop") else resized
    if kind == "ConvNext":
        require(steps, do_center_crop=False)
        squash = size[0] >= 384
        resized = size if squash else (int(size[0] / steps["crop_pct"]),) * 2
    elif not (squash or steps.get("do_center_crop")):
        raise UnsupportedError("preprocessing that leaves images of different sizes")
    kept = size[0] / resized[0]
    if size[1] / resized[1] != kept or kept > 1:
        raise UnsupportedError(f"a crop of {size} from {resized}")
    framing = ResizeConfig(kept, squash, Image.Resampling(steps.get("resample", 3)).name.lower())
    unit = 1 / steps.get("rescale_factor", 1 / 255) if steps.get("do_rescale", True) else 1
    mean, std = (
        (steps["image_mean"], steps["image_std"]) if steps.get("do_normalize", True) else (0, 1)
    )
    return size, framing, layout.eight_bit(mean, std, unit)


def _sides(size: int | Config, square: bool) -> tuple[tuple[int, int], bool]:
    """The height and width, and whether both are meant. A bare number is a `square` or not."""
    if isinstance(size, int):
        return (size, size), square
    if {key for key, side in size.items() if side} == {"shortest_edge"}:
        return (size["shortest_edge"],) * 2, False
    return (size["height"], size["width"]), True
