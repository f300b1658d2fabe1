"""What runs on the same data have in common, made once."""

import collections
import json
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from research.base.config import as_dict
from research.data.config import DataConfig
from research.data.dataset import Dataset, Split, load_dataset

Made = TypeVar("Made")


class Shared:
    """A data set, and splits, device copies, compiled programs and searches made for it."""

    def __init__(self, data: Dataset) -> None:
        self.data = data
        self._made: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, Any] = collections.defaultdict(threading.Lock)

    def once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        with self._locks[key]:
            if key not in self._made:
                self._made[key] = make()
            return self._made[key]

    def hold_out(self) -> tuple[Split, Split]:
        return self.once("hold out", self.data.hold_out)

    def describe(self, *validated: Split) -> dict[str, Any]:
        """What a run folder records about its data, given the examples that validate it."""

        def identities() -> dict[str, list[str]]:
            parts = {"validation": validated, "test": [self.data.test]}
            return {name: [split.identity() for split in splits] for name, splits in parts.items()}

        scored_on = self.once(("scored on", *map(id, validated)), identities)
        return self.once("description", self.data.describe) | {"scored_on": scored_on}


class Datasets:
    """Each data set that a study uses, loaded once if they fit in `data.memory_gb` together."""

    def __init__(self) -> None:
        self._loaded: dict[str, Shared] = {}

    @staticmethod
    def key(config: DataConfig) -> str:
        config.resolve()
        return json.dumps(as_dict(config))

    def get(self, config: DataConfig) -> Shared:
        if (key := self.key(config)) not in self._loaded:
            # A device holds a copy of each, and the next is likely to be as large as the last.
            held = [shared.data.train.store.nbytes for shared in self._loaded.values()]
            if 2 * sum(held + held[-1:]) > config.memory_gb * 1e9:
                self._loaded.clear()
            self._loaded[key] = Shared(load_dataset(config))
        return self._loaded[key]
