"""The variables that a run begins with, where they are not random."""

import numpy as np

from research.base.config import as_dict, as_flag_text, keys_of
from research.base.errors import UserError
from research.data.normalization import Normalization
from research.data.split import Split
from research.models.config import PRETRAINED, ModelConfig, Tuning
from research.models.igpt import IGPT
from research.models.param_utils import Tree
from research.pretrained.model import Head, Pretrained
from research.training.palette import fit_palette

_VALUES_FOR_A_PALETTE = 2**23


def from_checkpoint(model: ModelConfig, loaded: Pretrained, head: Head) -> Pretrained:
    """A model that the config names must be the checkpoint's, or its name would be untrue."""
    own = loaded.architecture
    if model.module or own.module:
        if not (model.module and own.module):
            raise UserError(
                f"{loaded.name} and this config must have the same model.module, or none."
            )
        return loaded.with_module(model).with_head(head)
    if model.name != PRETRAINED:
        ours, theirs = model.build(1), own.build(1)
        differing = [
            f"its model.{key} is {as_flag_text(getattr(own, key))}"
            for key in as_dict(own).keys() - {"name", *keys_of(Tuning)} - {"initializer"}
            if getattr(model, key, None) != getattr(own, key)
        ]
        if type(ours) is not type(theirs) or differing:
            reason = (
                min(differing) if type(ours) is type(theirs) else f"it is a {type(theirs).__name__}"
            )
            raise UserError(
                f"{loaded.name} is not this {model.name}: {reason}. Set model.name=pretrained to "
                "take the checkpoint's model."
            )
    tuning = {key: getattr(model, key) for key in keys_of(Tuning) if hasattr(model, key)}
    return loaded.with_options(tuning).with_head(head)


def with_palette(model: IGPT, train: Split, normalization: Normalization) -> Tree:
    few = train.subsample(max(100, _VALUES_FOR_A_PALETTE // int(np.prod(train.store.shape))))
    pixels = np.asarray(model.reduced(normalization.on_device(normalization.on_host(few.load()))))
    return {
        "palette": {"colours": fit_palette(pixels.reshape(-1, pixels.shape[-1]), model.colours)}
    }
