"""Tiny checkpoints as timm and transformers write them, and their outputs by the equations."""

import json
from pathlib import Path

import numpy as np
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import save_file

WIDTH, PATCH, SIDE, CLASSES = 6, 4, 12, ("cat", "dog", "=owl")
MEAN, STD = (0.4, 0.5, 0.6), (0.2, 0.3, 0.25)


def _random(shapes, seed=0):
    """A layer's name stands for its weight, and for its bias unless it is a ResNet's kernel."""
    rng, tensors = np.random.default_rng(seed), {}
    for name, shape in shapes.items():
        is_layer = not name.endswith(("token", "embed", "running_mean"))
        tensors[name + ".weight" * is_layer] = 0.5 * rng.normal(size=shape) + (len(shape) == 1)
        if is_layer and (len(shape) < 4 or "patch" in name):
            tensors[f"{name}.bias"] = 0.5 * rng.normal(size=shape[0])
    return {name: tensor.astype(np.float32) for name, tensor in tensors.items()}


def vit_tensors(seed=0):
    d, block = WIDTH, {"norm1": (WIDTH,), "norm2": (WIDTH,), "attn.proj": (WIDTH, WIDTH)}
    block |= {"attn.qkv": (3 * d, d), "mlp.fc1": (4 * d, d), "mlp.fc2": (d, 4 * d)}
    shapes = {f"blocks.{n}.{name}": shape for n in range(2) for name, shape in block.items()}
    shapes |= {"cls_token": (1, 1, d), "pos_embed": (1, 10, d), "norm": (d,), "head": (3, d)}
    return _random(shapes | {"patch_embed.proj": (d, 3, PATCH, PATCH)}, seed)


def resnet_tensors():
    shapes, norms, before = {"conv1": (64, 3, 7, 7), "fc": (3, 256)}, {"bn1": 64}, 64
    for stage, width in enumerate((64, 128, 256), 1):
        unit = f"layer{stage}.0"
        shapes |= {f"{unit}.conv1": (width, before, 3, 3), f"{unit}.conv2": (width, width, 3, 3)}
        norms |= {f"{unit}.bn1": width, f"{unit}.bn2": width}
        if stage > 1:
            shapes[f"{unit}.downsample.0"], norms[f"{unit}.downsample.1"] = (
                (width, before, 1, 1),
                width,
            )
        before = width
    for name, width in norms.items():
        shapes |= {name: (width,), f"{name}.running_mean": (width,)}
    tensors = _random(shapes)
    for name, width in norms.items():
        tensors[f"{name}.running_var"] = np.linspace(100, 300, width, dtype=np.float32)
        tensors[f"{name}.num_batches_tracked"] = np.array(7)
    return tensors


def write_timm(folder="hub", tensors=None, architecture="vit_tiny_patch16_224", **arguments):
    if architecture.startswith("vit"):
        arguments = {
            "embed_dim": WIDTH,
            "depth": 2,
            "num_heads": 2,
            "patch_size": PATCH,
        } | arguments
    inputs = {"input_size": [3, SIDE, SIDE], "crop_pct": 0.75, "mean": MEAN, "std": STD}
    config = {"architecture": architecture, "num_classes": 3, "label_names": CLASSES}
    config |= {"model_args": arguments, "pretrained_cfg": inputs}
    return _write(folder, vit_tensors() if tensors is None else tensors, config=config)


def write_transformers(folder="hub", **changes):
    """The same ViT as `write_timm`'s."""
    renames = {
        "blocks": "encoder.layer",
        "norm1": "layernorm_before",
        "norm2": "layernorm_after",
        "attn.proj": "attention.output.dense",
        "mlp.fc1": "intermediate.dense",
        "mlp.fc2": "output.dense",
        "cls_token": "embeddings.cls_token",
        "pos_embed": "embeddings.position_embeddings",
        "patch_embed.proj": "embeddings.patch_embeddings.projection",
    }
    tensors = {"vit.pooler.dense.bias": np.zeros(WIDTH, np.float32)}
    for name, tensor in vit_tensors().items():
        for old, new in renames.items():
            name = name.replace(old, new)
        name = f"vit.{name}".replace("vit.norm", "vit.layernorm").replace("vit.head", "classifier")
        parts = ("query", "key", "value") if "qkv" in name else ("",)
        for part, piece in zip(parts, np.split(tensor, len(parts)), strict=True):
            tensors[name.replace("attn.qkv", f"attention.attention.{part}")] = piece
    config = {"model_type": "vit", "architectures": ["ViTForImageClassification"]}
    config |= {"hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": 2}
    config |= {"intermediate_size": 4 * WIDTH, "patch_size": PATCH, "image_size": SIDE}
    config |= {"layer_norm_eps": 1e-6, "id2label": dict(reversed([*enumerate(CLASSES)]))}
    processor = {"size": SIDE, "image_mean": MEAN, "image_std": STD}
    return _write(folder, tensors, config=config | changes, preprocessor_config=processor)


def _write(folder, tensors, **files):
    Path(folder).mkdir(parents=True, exist_ok=True)
    save_file(tensors, Path(folder, "model.safetensors"))
    for name, content in files.items():
        Path(folder, f"{name}.json").write_text(json.dumps(content))
    return Path(folder)


def _convolved(x, kernel, stride, padding):
    x = np.pad(x, ((0, 0), (padding,) * 2, (padding,) * 2, (0, 0)))
    windows = sliding_window_view(x, kernel.shape[2:], (1, 2))[:, ::stride, ::stride]
    return np.tensordot(windows, kernel, ((3, 4, 5), (1, 2, 3)))


def _dense(t, name, x):
    return x @ t[f"{name}.weight"].T + t[f"{name}.bias"]


def vit_features(t, images):
    def norm(name, x):
        scaled = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return scaled * t[f"{name}.weight"] + t[f"{name}.bias"]

    x = _convolved(images.astype(float), t["patch_embed.proj.weight"], PATCH, 0)
    x = x.reshape(len(x), -1, WIDTH) + t["patch_embed.proj.bias"]
    x = np.concatenate([t["cls_token"].repeat(len(x), 0), x], axis=1) + t["pos_embed"]
    for block in ("blocks.0", "blocks.1"):
        qkv = _dense(t, f"{block}.attn.qkv", norm(f"{block}.norm1", x))
        q, k, v = qkv.reshape(len(x), -1, 3, 2, WIDTH // 2).transpose(2, 0, 3, 1, 4)
        mixed = scipy.special.softmax(q @ k.mT / (WIDTH / 2) ** 0.5, axis=-1) @ v
        x = x + _dense(t, f"{block}.attn.proj", mixed.swapaxes(1, 2).reshape(x.shape))
        hidden = _dense(t, f"{block}.mlp.fc1", norm(f"{block}.norm2", x))
        x = x + _dense(t, f"{block}.mlp.fc2", hidden * scipy.special.ndtr(hidden))
    return norm("norm", x[:, 0])


def vit_logits(t, images):
    return _dense(t, "head", vit_features(t, images))


def resnet_logits(t, images):
    def layer(x, kernel, norm, stride):
        kernel = t[f"{kernel}.weight"]
        x = _convolved(x, kernel, stride, kernel.shape[2] // 2) - t[f"{norm}.running_mean"]
        return (
            x / np.sqrt(t[f"{norm}.running_var"] + 1e-5) * t[f"{norm}.weight"] + t[f"{norm}.bias"]
        )

    x = layer(images.astype(float), "conv1", "bn1", 2).clip(0)
    x = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    x = sliding_window_view(x, (3, 3), (1, 2))[:, ::2, ::2].max(axis=(4, 5))
    for unit, stride in (("layer1.0", 1), ("layer2.0", 2), ("layer3.0", 2)):
        y = layer(x, f"{unit}.conv1", f"{unit}.bn1", stride).clip(0)
        if stride > 1:
            x = layer(x, f"{unit}.downsample.0", f"{unit}.downsample.1", stride)
        x = (x + layer(y, f"{unit}.conv2", f"{unit}.bn2", 1)).clip(0)
    return _dense(t, "fc", x.mean(axis=(1, 2)))


def as_timm_sees(images):
    """For square images: to 16 pixels, then the central 12."""
    from PIL import Image

    resized = [
        Image.fromarray(image).resize((16, 16), Image.Resampling.BICUBIC) for image in images
    ]
    return (np.array(resized)[:, 2:14, 2:14] / 255 - MEAN) / STD
