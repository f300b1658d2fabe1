"""From a name or a path to a model with its weights."""

import dataclasses
import os
from typing import Any

from research.base import log, remote
from research.base.config import check_count
from research.base.errors import UserError
from research.pretrained import from_timm, from_transformers
from research.pretrained.exported import read_exported
from research.pretrained.files import Files, files_of
from research.pretrained.layout import Layout, UnsupportedError
from research.pretrained.model import Head, Pretrained
from research.runs.folder import RunFolder
from research.runs.trust import trusting


def load(
    source: str | os.PathLike[str],
    image_size: int | None = None,
    num_classes: int | None = None,
    *,
    trust_code: bool = False,
    **options: Any,
) -> Pretrained:
    """Loads a model with its weights and its preprocessing.

    Args:
        source: A Hugging Face name, a folder in timm's or transformers' layout, a run folder, or
            an exported .safetensors file.
        image_size: Another input size. Position embeddings and window biases are resized for it.
        num_classes: Gives the model a new head with this many outputs. 0 removes the head.
        trust_code: Allows a run from someone else to execute the module that it stored.
        **options: `dropout`, `stochastic_depth`, `remat`, and Swin's `window`.

    Returns:
        An object with the Flax `model`, its `variables`, `preprocess` and `class_names`.
    """
    name = os.fspath(source)
    path = remote.local(name)
    side = None if image_size is None else check_count("image_size", image_size)
    if path.is_file():
        if path.suffix != ".safetensors":
            raise UserError(f"{name} is not a .safetensors file. Give one, or a model's folder.")
        loaded = read_exported(path)
    elif RunFolder(path).read_record():
        from research.pretrained.from_runs import read_run  # Orbax is slow to import.

        with trusting(trust_code):
            loaded = read_run(RunFolder(path))
        log.detail(f"Loaded the run {path}.")
    else:
        files = files_of(name, path)
        layout = _describe(files)
        loaded, side = layout.fill(name, files.read_weights()), side or layout.side
    loaded = loaded.at_size(side).with_options(options)
    if num_classes is None:
        return loaded
    count = check_count("num_classes", num_classes, least=0)
    head = Head(count, tuple(map(str, range(count))), "other" if count == 1 else "auto")
    return dataclasses.replace(
        loaded, head=dataclasses.replace(loaded.head, class_names=())
    ).with_head(head)


def _describe(files: Files) -> Layout:
    config = files.read_json("config.json")
    try:
        if "architecture" in config:
            return from_timm.describe(config)
        return from_transformers.describe(config, files)
    except KeyError as error:
        raise UserError(
            f"{files.name} is not in timm's or transformers' layout: its settings lack {error}."
        ) from None
    except UnsupportedError as error:
        raise UserError(
            f"{files.name} has {error}, which is not supported. The plain forms of ViT, DeiT, "
            "DINOv2, Swin, TNT and ResNet are; and timm's hybrid ViT, CrossViT, Mixer, ResMLP and "
            "PoolFormer."
        ) from None
