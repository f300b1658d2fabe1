"""A config's data as its `pretrained` or `features` model takes it."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from research import pretrained
from research.base.errors import UserError
from research.base.progress import say
from research.data.config import DataConfig
from research.data.dataset import Dataset, Split
from research.data.decoding import digests_in
from research.data.view import View
from research.inference import extractor
from research.inference.extractor import Extractor
from research.pretrained import from_runs
from research.runs.folder import RunFolder
from research.runs.record import hash_code

# A source's own splits may share a few images. More than this share is no accident of that kind.
_MOST_SEEN = 0.05


class Borrowed:
    """A trained model that runs start from, or take their features from."""

    def __init__(self, name: str, data: DataConfig, precision: str) -> None:
        """With a `precision`, it is for features."""
        loaded = pretrained.load(name, data.image_size)
        self.model = dataclasses.replace(loaded, view=loaded.view.cropped(data.crop_fraction))
        self.extractor = Extractor(self.model, precision) if precision else None
        self._kept_in: RunFolder | None = None

    @property
    def code(self) -> Mapping[str, str]:
        """For a run's record, so that other weights under the same name make another run."""
        weights = {f"the weights of {self.model.name}": self.model.weights_digest}
        return weights | hash_code(extractor.CODE if self.extractor else ())

    def applied_to(self, data: Dataset) -> Dataset:
        self._check_unseen(data)
        return data.as_features(self.extractor.width, self.extractor.of) if self.extractor else data

    def keep_in(self, folder: RunFolder) -> None:
        if self.extractor:
            from_runs.keep_backbone(folder, self.extractor.backbone, self._kept_in)
            self._kept_in = folder

    def _check_unseen(self, data: Dataset) -> None:
        """One of our runs may have learned from the very examples that now test it."""
        if not len(self.model.seen):
            return
        name, record = self.model.name, RunFolder(Path(self.model.name)).require_record()
        view = View.from_record(record["preprocessing"])

        def seen(split: Split) -> int:
            digests = split.digests
            if view != data.view and data.originals:
                digests = digests_in(view, data.originals, split.rows)
            return int(np.isin(digests, self.model.seen).sum())

        if (count := seen(data.test)) > _MOST_SEEN * len(data.test):
            raise UserError(
                f"{name} learned from {count:,} of these {len(data.test):,} test examples, so the "
                "test would flatter it. Use the source's splits and data.seed as that run did."
            )
        if count:
            say(f"{name} learned from {count:,} of these test examples.")
        few = data.hold_out()[1].spread(200)
        if seen(few) > _MOST_SEEN * len(few):
            say(f"{name} has seen these validation examples, which flatters their scores.")
