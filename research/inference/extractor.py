"""A backbone's features of images, cached on disk one example at a time."""

import functools
import time
from collections.abc import Iterable

import jax
import numpy as np

from research.base import devices, interrupts
from research.base.errors import UserError
from research.base.progress import progress
from research.data import cache
from research.data.split import Split
from research.models.backbone import Backbone
from research.models.param_utils import to_bf16
from research.models.summary import summarize
from research.pretrained.model import Head, Pretrained
from research.runs.code_hash import hash_code
from research.training.inference_runner import InferenceRunner
from research.training.plan import evaluation_batch

_SECONDS_A_SAVE, _MOST_A_SAVE = 15, 2**16


class Extractor:
    def __init__(self, loaded: Pretrained, precision: str = "float32") -> None:
        if not isinstance(loaded.model, Backbone):
            raise UserError(f"{loaded.name} has no features. Subclass research.models.Backbone.")
        if loaded.architecture.is_linear:
            raise UserError(f"{loaded.name} is a linear model, whose only features are its inputs.")
        self.backbone = loaded.with_head(Head()) if loaded.architecture.module is None else loaded
        self._shapes, self._precision = (
            summarize(self.backbone.model, loaded.preprocessor.shape),
            precision,
        )
        encode = functools.partial(self.backbone.model.apply, method="encode")
        images = jax.ShapeDtypeStruct((1, *loaded.preprocessor.shape), np.float32)
        self.width: int = jax.eval_shape(encode, self._shapes.variables, images).pooled.shape[1]

    def __call__(self, batches: Iterable[np.ndarray]) -> np.ndarray:
        """Of images that are already in the backbone's view."""
        return self._runner.features(self._variables, batches)

    def of(self, split: Split) -> np.ndarray:
        """Copies of an image are computed once, and so are images that any earlier run had."""
        digests, firsts, places = np.unique(split.digests, return_index=True, return_inverse=True)
        features = np.empty((len(digests), self.width), np.float32)
        known = np.zeros(len(digests), bool)

        for rows, found in cache.recall(self._key, digests) if self._key else ():
            features[rows], known[rows] = found, True
        if len(missing := np.flatnonzero(~known)):
            missing = missing[np.argsort(firsts[missing])]
            self._compute(split.take(firsts[missing]), features, missing)
        return features[places]

    def _compute(self, split: Split, out: np.ndarray, rows: np.ndarray) -> None:
        """In stretches of some seconds, each of which is kept."""
        batch, start = self._runner.batch, 0
        count = 8 * batch
        with progress("Finding features", len(split), always=True) as advance:
            while start < len(split):
                interrupts.answer()
                began, part = time.monotonic(), split.take(np.arange(start, len(split))[:count])

                def counted(batches: Iterable[np.ndarray]) -> Iterable[np.ndarray]:
                    for images in batches:
                        yield self.backbone.preprocessor.check_values(images)
                        advance(len(images))

                out[rows[start : start + count]] = found = self(counted(part.batches(batch)))
                if not np.isfinite(found).all():
                    raise UserError(f"{self.backbone.name} gives features that are not finite.")
                if self._key:
                    cache.remember(self._key, part.digests, found)
                pace = min(count * _SECONDS_A_SAVE / (time.monotonic() - began), _MOST_A_SAVE)
                start, count = start + count, max(8, round(pace / batch)) * batch

    @property
    def code(self) -> dict[str, str]:
        """Hashes of what computes a feature from a file, besides the weights."""
        return hash_code([__name__, "pretrained.model", *self._shapes.python_modules])

    @functools.cached_property
    def _key(self) -> str | None:
        """None for a user's module, whose code might change unseen."""
        if self.backbone.architecture.module is not None:
            return None
        return f"{self.backbone.digest}{self._precision}{self.code}{jax.default_backend()}"

    @functools.cached_property
    def _runner(self) -> InferenceRunner:
        devices.prepare_for_models()
        model, scaling = self.backbone.model, self.backbone.normalization
        return InferenceRunner(model, scaling, evaluation_batch(self._shapes))

    @functools.cached_property
    def _variables(self) -> dict:
        variables = self.backbone.variables
        if self._precision == "bfloat16":
            variables = variables | {"params": to_bf16(variables["params"])}
        return self._runner.place(variables)
