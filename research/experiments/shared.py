"""What runs on the same data have in common, made once."""

import collections
import json
import threading
from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from research.base.config import as_dict
from research.data.dataset import Dataset, load_dataset
from research.data.seen import SeenExamples
from research.data.split import Split
from research.experiments.configs import Inputs
from research.runs import arrays
from research.runs.folder import RunFolder
from research.runs.scores import Metrics, Scored, with_and_without_leaks
from research.runs.seen import write_seen

if TYPE_CHECKING:
    from research.experiments.pretrained_source import PretrainedSource


class Shared:
    """A data set, and splits, device copies, compiled programs and searches made for it."""

    def __init__(self, data: Dataset, pretrained_source: "PretrainedSource | None" = None) -> None:
        self.data, self.pretrained_source = data, pretrained_source
        self.leaked, self._cautions = data.leaked, list(data.cautions)  # Of the test examples.
        if pretrained_source:
            seen, cautions = pretrained_source.check_unseen(data)
            self.leaked, self._cautions = self.leaked | seen, self._cautions + cautions
        self._made: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, Any] = collections.defaultdict(threading.Lock)

    def get_or_create[Made](self, key: Hashable, make: Callable[[], Made]) -> Made:
        with self._locks[key]:
            if key not in self._made:
                self._made[key] = make()
            return self._made[key]

    def hold_out(self) -> tuple[Split, Split]:
        return self.get_or_create("hold out", self.data.hold_out)

    @property
    def pretrained_hashes(self) -> Mapping[str, str]:
        return self.pretrained_source.code if self.pretrained_source else {}

    def keep_inputs(self, folder: RunFolder) -> None:
        """What a fitted run needs in order to read new data, and to know old."""
        seen = [self.get_or_create("seen", lambda: SeenExamples.of(self.data))]
        if self.pretrained_source:
            seen += self.pretrained_source.model.seen
            self.pretrained_source.keep_in(folder)
        write_seen(folder, seen)

    def cluster_ids(self, split: Split) -> np.ndarray:
        return self.get_or_create(("clusters", split), split.cluster_ids)

    def score_test(self, folder: RunFolder, score: Callable[[np.ndarray], Scored]) -> Metrics:
        """From the scores of the test examples that a mask selects. It saves their influences."""
        test = self.data.test
        metrics, by_split = with_and_without_leaks(
            score, test.labels, self.cluster_ids(test), self.leaked
        )
        for split, samples in by_split.items():
            arrays.write_influences(folder, split, samples)
        return metrics

    def describe(self, *validated: Split) -> dict[str, Any]:
        """What a run folder records about its data, given the examples that validate it."""

        def identities() -> dict[str, list[str]]:
            parts = {"validation": validated, "test": [self.data.test]}
            return {name: [split.identity() for split in splits] for name, splits in parts.items()}

        scored_on = self.get_or_create(("scored on", *validated), identities)
        return self.get_or_create("description", self.data.describe) | {
            "scored_on": scored_on,
            "cautions": self._cautions,
        }


class Datasets:
    """Each data set that a study uses, loaded once if they fit in `data.memory_gb` together."""

    def __init__(self) -> None:
        self._loaded: dict[str, Shared] = {}
        self._pretrained_sources: dict[Hashable, PretrainedSource] = {}

    @staticmethod
    def key(config: Inputs) -> str:
        config.resolve()
        return json.dumps([_model_of(config), as_dict(config.data)])

    def get(self, config: Inputs) -> Shared:
        if (key := self.key(config)) not in self._loaded:
            # A device holds a copy of each, and the next is likely to be as large as the last.
            held = [shared.data.train.store.nbytes for shared in self._loaded.values()]
            if 2 * sum(held + held[-1:]) > config.data.memory_gb * 1e9:
                self._loaded.clear()
            self._loaded[key] = self._load(config)
        return self._loaded[key]

    def _load(self, config: Inputs) -> Shared:
        name, precision = _model_of(config)
        if not name:
            return Shared(load_dataset(config.data))
        from research.experiments.pretrained_source import PretrainedSource  # Slow to import.

        key = name, precision, config.data.image_size, config.data.crop_fraction, config.data.resize
        if key not in self._pretrained_sources:
            self._pretrained_sources[key] = PretrainedSource(name, config.data, precision)
        source = self._pretrained_sources[key]
        return Shared(
            source.applied_to(load_dataset(config.data, source.model.preprocessor)), source
        )


def _model_of(config: Inputs) -> tuple[str, str]:
    """The model whose preprocessor the data takes, and its precision if it gives features."""
    if config.features:
        return config.features, config.features_precision
    return getattr(config, "pretrained", None) or "", ""
