"""A config's data as its `pretrained` or `features` model takes it."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import xxhash

from research import pretrained
from research.base import log
from research.base.errors import UserError
from research.data.config import DataConfig
from research.data.dataset import Dataset
from research.data.seen import MOST_SEEN, is_familiar, was_seen
from research.inference.extractor import Extractor
from research.pretrained import from_runs
from research.runs.code_hash import hash_code
from research.runs.folder import RunFolder


class PretrainedSource:
    """A trained model that runs start from, or take their features from."""

    def __init__(self, name: str, data: DataConfig, precision: str) -> None:
        """With a `precision`, it is for features."""
        loaded = pretrained.load(name, data.image_size)
        self.model = dataclasses.replace(loaded, preprocessor=loaded.preprocessor.with_resize(data))
        self.extractor = Extractor(self.model, precision) if precision else None
        # One checkpoint is another model at another size or crop.
        varied = [f"{value:g}" for value in (data.image_size, data.crop_fraction) if value]
        if data.resize != "auto":
            varied.append(data.resize)
        self._label = f"{name} at {', '.join(varied)}" if varied else name
        self._kept_in: RunFolder | None = None

    @property
    def code(self) -> Mapping[str, str]:
        """For a run's record, so that another model under the same name makes another run."""
        digest = xxhash.xxh3_128_hexdigest(f"{self.model.digest}{self.model.head}".encode())
        code = hash_code(["pretrained"]) | (self.extractor.code if self.extractor else {})
        return {f"the weights of {self._label}": digest} | code

    def applied_to(self, data: Dataset) -> Dataset:
        return data.as_features(self.extractor.width, self.extractor.of) if self.extractor else data

    def keep_in(self, folder: RunFolder) -> None:
        if self.extractor:
            from_runs.keep_backbone(folder, self.extractor.backbone, self._kept_in)
            self._kept_in = folder

    def check_unseen(self, data: Dataset) -> tuple[np.ndarray, list[str]]:
        """One of our runs may have learned from the very examples that now score it.

        Returns whether it has learned from each test example, and what a reader must be told.
        """
        name, cautions = Path(self.model.name).name, []
        seen = was_seen(
            self.model.seen, data.test, data.preprocessor, data.originals, trust_names=False
        )
        if (count := int(seen.sum())) > MOST_SEEN * len(data.test):
            raise UserError(
                f"{name} learned from {count:,} of these {len(data.test):,} test examples, so the "
                "test score would be too high. Use the same splits and data.seed as that run."
            )
        if count:
            cautions.append(f"{name} learned from {count:,} of the test examples.")
        if is_familiar(
            self.model.seen, data.validation or data.train, data.preprocessor, data.originals
        ):
            cautions.append(
                f"{name} has seen the validation examples, which flatters their scores."
            )
        for caution in cautions:
            log.warning(caution)
        return seen, cautions
