"""Pretrained models beside timm and transformers: python -m benchmarks.pretrained --cifar=DIR"""

import tempfile
from pathlib import Path

import numpy as np
from absl import app, flags

from benchmarks.harness import (
    in_fresh_process,
    median_seconds,
    print_header,
    print_row,
    run_main,
    run_parts,
    saved,
    verdict,
)
from research.base.devices import has_fast_bfloat16

CIFAR = flags.DEFINE_string("cifar", None, "CIFAR-10 as folders of images.", required=True)
PARTS = flags.DEFINE_list("parts", "features,neighbors,finetune", "What to run.")

MODELS = (
    "facebook/dinov2-small",
    "google/vit-base-patch16-224",
    "microsoft/swin-tiny-patch4-window7-224",
    "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    "timm/swin_tiny_patch4_window7_224.ms_in1k",
    "timm/resnet18.a1_in1k",
    "timm/resnet50.a1_in1k",
)
_IMAGES = 32
_PEER_BATCHES = (1, 4, 16)


def our_rate(name: str, precision: str) -> float:
    from research import configure_process, pretrained
    from research.inference.extractor import Extractor

    configure_process()
    extractor = Extractor(pretrained.load(name), precision)
    images = np.random.default_rng(0).integers(0, 256, (_IMAGES, 224, 224, 3), np.uint8)
    return _IMAGES / median_seconds(lambda: extractor([images]), budget=4)


def their_rate(name: str, precision: str) -> float:
    """Eager, with fused attention, at the best batch size, on floats that are ready."""
    import torch

    if name.startswith("timm/"):
        import timm

        timm.layers.set_fused_attn(True, experimental=True)
        model = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0)
    else:
        import transformers

        transformers.logging.set_verbosity_error()
        model = transformers.AutoModel.from_pretrained(name)
    form = {"dtype": getattr(torch, precision), "memory_format": torch.channels_last}
    model = model.eval().to(**form)

    def rate(batch: int) -> float:
        images = torch.randn(batch, 3, 224, 224).to(**form)
        with torch.inference_mode():
            return batch / median_seconds(lambda: model(images), budget=2)

    return max(map(rate, _PEER_BATCHES))


def features(_: str) -> None:
    columns = ["Images a second", "Ours", "Its own library", "Speed-up", "Target"]
    print_header(["jax", "torch", "timm", "transformers"], columns)
    for precision in ("float32", "bfloat16")[: 1 + in_fresh_process(has_fast_bfloat16)]:
        for name in MODELS:
            ours, theirs = (
                in_fresh_process(rate, name, precision) for rate in (our_rate, their_rate)
            )
            print_row(f"`{name}`, {precision}", ours, theirs, *verdict(ours / theirs, 1))


def _whole_command(folder: str, config: str, **keys: object) -> tuple[float, float]:
    """Seconds and test accuracy."""
    given = (f"--config.{key.replace('__', '.')}={value}" for key, value in keys.items())
    seconds, _ = run_main(folder, f"--config={config}", *given)
    result = saved(folder)
    Path(folder, "run").rename(tempfile.mkdtemp(dir=folder))
    return seconds, result["test"]["accuracy"]


def neighbors(source: str) -> None:
    """On the first 100 training and 50 test images of each class."""
    print_header(["jax"], ["DINOv2-small, k=20", "Seconds", "Test accuracy"])
    with tempfile.TemporaryDirectory() as folder:
        for split, count in (("train", 100), ("test", 50)):
            for own in Path(source, split).iterdir():
                (links := Path(folder, "data", split, own.name)).mkdir(parents=True)
                for file in sorted(own.iterdir())[:count]:
                    (links / file.name).symlink_to(file.absolute())
        keys = {"data__source": f"{folder}/data", "features": "facebook/dinov2-small"}
        keys |= {"k": "20", "metric": "cosine", "vote": "softmax"}
        for title, crop in (
            ("No crop", 1),
            ("The same, cached", 1),
            ("The checkpoint's crop", None),
        ):
            seconds, accuracy = _whole_command(folder, "knn", **keys, data__crop_fraction=crop)
            print_row(title, seconds, f"{accuracy:.1%}")


def finetune(source: str) -> None:
    print_header(["jax"], ["`--config=finetune`", "Seconds", "Test accuracy", "Target"])
    with tempfile.TemporaryDirectory() as folder:
        seconds, accuracy = _whole_command(
            folder, "finetune", data__source=source, data__train_limit=5000
        )
    target = "88% in 1,200 s" + ", missed" * (accuracy < 0.88 or seconds > 1200)
    print_row("5,000 images, and the whole test split", seconds, f"{accuracy:.2%}", target)


def main(_: list[str]) -> None:
    run_parts((features, neighbors, finetune), PARTS.value, CIFAR.value)


if __name__ == "__main__":
    app.run(main)
