"""Opening a run folder or a pretrained model, to predict with."""

import os
from typing import overload

from research.base import remote
from research.base.errors import UserError
from research.inference.predictor import Predictor, RunPredictor
from research.runs.folder import RunFolder

Source = str | os.PathLike[str]


@overload
def load(run: Source) -> RunPredictor: ...
@overload
def load(run: Source | None = None, *, pretrained: Source | None) -> Predictor: ...
def load(run: Source | None = None, *, pretrained: Source | None = None) -> Predictor:
    """A finished run, of k-NN or training; or whatever `research.pretrained.load` takes.

    A run with a user's module or loss runs that code.
    """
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
