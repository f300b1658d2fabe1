"""Opening a run folder or a pretrained model, to predict with."""

import os
from typing import overload

from research.base import remote
from research.base.errors import UserError
from research.inference.predictor import Predictor, RunPredictor
from research.runs.folder import RunFolder
from research.runs.trust import trusting

Source = str | os.PathLike[str]


@overload
def load(run: Source, *, trust_code: bool = ...) -> RunPredictor: ...
@overload
def load(
    run: Source | None = None, *, pretrained: Source | None, trust_code: bool = ...
) -> Predictor: ...
def load(
    run: Source | None = None, *, pretrained: Source | None = None, trust_code: bool = False
) -> Predictor:
    """Opens a finished run or a pretrained model, to predict with.

    Args:
        run: The folder or URL of a finished k-NN or training run.
        pretrained: Instead of a run, anything that `research.pretrained.load` takes.
        trust_code: A run with its own module or loss executes the code that it stored. Unless you
            trained with that code yourself, this must be true.

    Returns:
        An object with `predict`, `probabilities`, `features` and `class_names`. That of a run also
        has `config`, `metrics` and `result`.
    """
    with trusting(trust_code):
        return _load(run, pretrained)


def _load(run: Source | None, pretrained: Source | None) -> Predictor:
    if (run is None) == (pretrained is None):
        raise UserError("Give a run, or else a pretrained model.")
    # Each kind is slow to import.
    if run is None:
        from research.inference.trained import NetworkPredictor
        from research.pretrained import load as load_pretrained

        return NetworkPredictor(load_pretrained(pretrained or ""))
    folder = RunFolder(remote.local(run))
    if (record := folder.require_predictor())["experiment"] == "knn":
        from research.inference.neighbors import NeighborsPredictor

        return NeighborsPredictor(folder, record)
    from research.inference.trained import TrainedPredictor

    return TrainedPredictor(folder, record)
