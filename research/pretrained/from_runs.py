"""The network that a finished training run keeps, and the backbone that a run on features keeps."""

import dataclasses
import shutil
from pathlib import Path
from typing import Any

from research.base.errors import UserError
from research.data.normalization import Normalization
from research.data.preprocessor import Preprocessor
from research.models.config import ModelConfig
from research.pretrained.exported import export, read_exported
from research.pretrained.fingerprint import check_same_model
from research.pretrained.model import Head, Pretrained
from research.runs import arrays, checkpoints, trust, user_code
from research.runs.code_hash import is_current
from research.runs.folder import RunFolder, main_process_only
from research.runs.record import Record
from research.runs.seen import read_seen

_FILE = "backbone.safetensors"


def read_run(folder: RunFolder) -> Pretrained:
    """From images to outputs. A linear model on features becomes the head of their backbone."""
    record = folder.require_predictor()
    if record["experiment"] == "knn":
        raise UserError(f"{folder.path} is a k-NN run, which has no network of its own.")
    network = read_network(folder, record)
    if not record["config"]["features"]:
        return network
    if not network.architecture.is_linear:
        raise UserError(
            f"{folder.path} is two networks: an MLP on the features of a backbone. It cannot be "
            "used or exported as one model."
        )
    backbone = read_backbone(folder, record)
    as_head = getattr(backbone.model, "as_head", network.model.as_head)
    folded = as_head(**network.normalization.folded(network.variables["params"]["head"]))
    variables = backbone.variables | {"params": backbone.variables["params"] | {"head": folded}}
    return dataclasses.replace(
        backbone, name=network.name, variables=variables, head=network.head, seen=network.seen
    )


def read_network(folder: RunFolder, record: Record) -> Pretrained:
    """What the run trained. If that was on features, it takes features."""
    config, inputs = record["config"], record["preprocessing"]
    architecture = ModelConfig(**record["model"]["architecture"] | {"module": None})
    if config["model"]["module"]:
        architecture = kept_config(folder, record).model
    saved = checkpoints.read_best(folder)
    names, targets = tuple(record["class_names"]), record.get("targets", {})
    network = Pretrained(
        str(folder.path),
        architecture,
        saved["variables"],
        Preprocessor((inputs["features"],), "float32")
        if "features" in inputs
        else Preprocessor.from_record(inputs),
        Normalization.from_record(inputs),
        Head(record["model"]["outputs"], names, config["loss"], targets),
        seen=read_seen(folder),
    )
    if config["model"]["module"] or not is_current(record["code"], "models"):
        check_same_model(network, saved["answer"])
    return network


def kept_config(folder: RunFolder, record: Record) -> Any:
    """The run's config as the user's own code, which it keeps, makes it."""
    config = user_code.run_kept_config(folder)
    return config.variant(record["member"]) if hasattr(config, "variant") else config


@main_process_only
def keep_backbone(folder: RunFolder, backbone: Pretrained, same_as: RunFolder | None) -> None:
    """So that a run on features predicts without the hub or the run that they came from."""
    folder.checkpoints_path.mkdir(exist_ok=True)
    if backbone.architecture.module is not None:
        _copy_model(RunFolder(Path(backbone.name)), _own_backbone(folder))
        trust.remember(trust.read_files(Path(backbone.name, "code")))  # This run trained with it.
    elif not (same_as and arrays.link(folder, _FILE, same_as)):
        export(backbone, folder.checkpoints_path / _FILE)


def read_backbone(folder: RunFolder, record: Record) -> Pretrained:
    preprocessor = Preprocessor.from_record(record["preprocessing"])
    if _own_backbone(folder).path.exists():
        backbone = read_run(_own_backbone(folder)).at_size(record["config"]["data"]["image_size"])
    else:
        backbone = read_exported(folder.checkpoints_path / _FILE)
    return dataclasses.replace(backbone, preprocessor=preprocessor)


def _own_backbone(folder: RunFolder) -> RunFolder:
    return RunFolder(folder.checkpoints_path / "backbone")


def _copy_model(folder: RunFolder, to: RunFolder) -> None:
    """All that loading this run's model reads."""
    steps = [entry.name for entry in folder.checkpoints_path.glob("[0-9]*")]
    shutil.copytree(
        folder.checkpoints_path,
        to.checkpoints_path,
        ignore=lambda at, _: steps if Path(at) == folder.checkpoints_path else (),
        dirs_exist_ok=True,
    )
    if folder.code_path.exists():
        shutil.copytree(folder.code_path, to.code_path, dirs_exist_ok=True)
    to.write_record(folder.require_record())
    to.write_json("result.json", folder.read_result())
