"""A trained model as one safetensors file, with all else about it in the file's metadata."""

import dataclasses
import json
import os
from pathlib import Path

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from research.base.config import as_dict
from research.base.errors import UserError
from research.base.paths import atomic_write
from research.data.normalization import Normalization
from research.data.preprocessor import Preprocessor
from research.models.config import ModelConfig
from research.pretrained.files import read_safetensors
from research.pretrained.fingerprint import check_same_model, output_fingerprint
from research.pretrained.model import Head, Pretrained
from research.runs.code_hash import hash_code, is_current
from research.runs.record import FORMAT_VERSION

_KEY = "research"


def export(loaded: Pretrained, file: str | os.PathLike[str]) -> None:
    """Writes a model's weights, architecture, preprocessing and class names to one file.

    Args:
        loaded: A model from `research.pretrained.load`.
        file: The .safetensors file to write. `research.pretrained.load` reads it back.
    """
    if loaded.architecture.module is not None:
        raise UserError(
            f"{loaded.name} has its own module, and an exported file cannot hold code. Share the "
            "run folder instead."
        )
    tensors = {
        k: np.asarray(v, order="C") for k, v in flatten_dict(loaded.variables, sep="/").items()
    }
    about = {
        "format_version": FORMAT_VERSION,
        "architecture": as_dict(loaded.architecture),
        "preprocessing": loaded.preprocessor.describe() | loaded.normalization.describe(),
        "head": dataclasses.asdict(loaded.head),
        "antialias": loaded.antialias,
        "digest": loaded.weights_digest,
        "code": hash_code([type(loaded.model).__module__]),
        "answer": output_fingerprint(
            loaded.model, loaded.variables, loaded.preprocessor.shape
        ).tolist(),
    }
    with atomic_write(Path(file).expanduser()) as handle:
        handle.write(safetensors.numpy.save(tensors, {_KEY: json.dumps(about)}))


def read_exported(path: Path) -> Pretrained:
    tensors, metadata = read_safetensors(path)
    if _KEY not in metadata:
        raise UserError(
            f"{path} was not written by research.export. For a checkpoint of timm or "
            "transformers, give the folder that holds it and its config.json."
        )
    about = json.loads(metadata[_KEY])
    if about["format_version"] > FORMAT_VERSION:
        raise UserError(f"{path} was written by a later release. Upgrade to open it.")
    loaded = Pretrained(
        str(path),
        ModelConfig(**about["architecture"]),
        unflatten_dict(tensors, sep="/"),
        Preprocessor.from_record(about["preprocessing"]),
        Normalization.from_record(about["preprocessing"]),
        Head(**about["head"] | {"class_names": tuple(about["head"]["class_names"])}),
        about["antialias"],
    )
    if loaded.weights_digest != about["digest"]:
        raise UserError(f"{path} is damaged: its checksum is wrong.")
    if not is_current(about["code"], "models"):
        check_same_model(loaded, np.array(about["answer"]))
    return loaded
