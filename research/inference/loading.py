"""Opening a run folder."""

import os
from pathlib import Path

from research.base.errors import UserError
from research.inference.predictor import Predictor
from research.runs.folder import RunFolder


def load(run: str | os.PathLike[str]) -> Predictor:
    """A finished run, of k-NN or training. One with a user's module or loss runs that code."""
    folder = RunFolder(Path(run).expanduser())
    record = folder.require_record()
    if record["experiment"] == "study":
        raise UserError(
            f"{folder.path} is a study. Give one of the runs in {folder.path / 'runs'}."
        )
    if record["experiment"] not in ("knn", "train"):
        raise UserError(
            f"{folder.path} is a run of {record['experiment']}, which predicts nothing."
        )
    if folder.divergence is not None:
        raise UserError(f"{folder.path} diverged, and has no model to use.")
    folder.require_finished()
    if record["experiment"] == "knn":  # Each kind is slow to import.
        from research.inference.neighbors import NeighborsPredictor

        return NeighborsPredictor(folder, record)
    from research.inference.trained import TrainedPredictor

    return TrainedPredictor(folder, record)
