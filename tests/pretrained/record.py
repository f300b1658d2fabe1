"""Writes recorded/: tiny checkpoints by timm and transformers, with those libraries' outputs.

It needs the `peers` extra: python -m tests.pretrained.record
"""

import shutil
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from PIL import Image

from tests.pretrained.test_against_libraries import by_timm, by_transformers, disturbed

FOLDER = Path(__file__).with_name("recorded")


def with_timm(name, architecture, photos, **arguments):
    inputs = {"input_size": (3, *[arguments["img_size"]] * 2)}
    model = timm.create_model(architecture, pretrained_cfg_overlay=inputs, **arguments)
    timm.models._hub.save_for_hf(
        disturbed(model), FOLDER / name, model_args=arguments, safe_serialization=True
    )
    return by_timm(timm.create_model(f"local-dir:{FOLDER / name}", pretrained=True), photos)[1]


def with_transformers(name, kind, processor, photos, **config):
    model = disturbed(kind(kind.config_class(**config, num_labels=5, initializer_range=0.2)))
    model.save_pretrained(FOLDER / name)
    processor.save_pretrained(FOLDER / name)
    return by_transformers(model, FOLDER / name, photos)[1]


def main():
    torch.manual_seed(0)
    shutil.rmtree(FOLDER)
    FOLDER.mkdir()
    photos = [FOLDER / "wide.png", FOLDER / "tall.png"]
    for seed, (path, size) in enumerate(zip(photos, [(47, 30), (26, 41)], strict=True)):
        coarse = np.random.default_rng(seed).integers(0, 256, (5, 5, 3), np.uint8)
        Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC).save(path)

    # Both stages have more than one window, so both shift.
    swin = {"embed_dim": 6, "depths": (2, 2), "num_heads": (1, 2), "window_size": 2}
    outputs = {
        "timm_swin": with_timm(
            "timm_swin", "swin_tiny_patch4_window7_224", photos, img_size=32, num_classes=5, **swin
        ),
        "timm_dinov2": with_timm(
            "timm_dinov2",
            "vit_small_patch14_dinov2",
            photos,
            **{"img_size": 28, "embed_dim": 8, "depth": 2, "num_heads": 2},
        ),
        "transformers_swin": with_transformers(
            "transformers_swin",
            transformers.SwinForImageClassification,
            transformers.ViTImageProcessorPil(size={"height": 32, "width": 32}),
            photos,
            image_size=32,
            **swin,
        ),
        # As in facebook/dinov2-small, the position table is for larger images than it is given.
        "transformers_dinov2": with_transformers(
            "transformers_dinov2",
            transformers.Dinov2Model,
            transformers.BitImageProcessorPil(size={"shortest_edge": 20}, crop_size=16),
            photos,
            **{"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2},
            **{"patch_size": 4, "image_size": 28},
        ),
    }
    np.savez(FOLDER / "outputs.npz", **outputs)


if __name__ == "__main__":
    main()
