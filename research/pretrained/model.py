"""A model with its weights and preprocessing, and fitting those to another size or task."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Self

import flax.linen as nn
import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from research.base import log
from research.base.config import as_dict
from research.base.errors import UserError, listing
from research.data.normalization import Normalization
from research.data.preprocessor import Preprocessor
from research.data.seen import Seen
from research.models.config import PRETRAINED, ModelConfig
from research.models.layers.resizing import resize_table
from research.models.param_utils import Tree, mode
from research.models.summary import summarize
from research.runs.record import digest_of


@dataclasses.dataclass(frozen=True)
class Head:
    """What a model's outputs mean."""

    outputs: int = 0  # With none, the model gives its pooled features.
    class_names: tuple[str, ...] = ()
    loss: str = "auto"  # As the config key; or "other", if it is no choice of one class or number.
    targets: Mapping[str, float] = dataclasses.field(default_factory=dict)  # A regression's scale.


@dataclasses.dataclass(frozen=True, eq=False)
class Pretrained:
    """`model.apply(variables, preprocess(images))` gives the outputs."""

    name: str
    architecture: ModelConfig
    variables: Tree = dataclasses.field(repr=False)
    preprocessor: Preprocessor
    normalization: Normalization
    head: Head = dataclasses.field(repr=False)
    antialias: bool = True  # How its own library resizes a position table.
    # The examples that it learned from, as far as they are known.
    seen: Seen = dataclasses.field(default=(), repr=False)

    @functools.cached_property
    def model(self) -> nn.Module:
        return self.architecture.build(self.head.outputs)

    @property
    def class_names(self) -> list[str]:
        return list(self.head.class_names)

    @functools.cached_property
    def weights_digest(self) -> str:
        return digest_of(self.variables)

    @property
    def digest(self) -> str:
        """Of all that decides the outputs for an image, except code."""
        inputs = f"{self.preprocessor}{self.normalization}"
        return f"{as_dict(self.architecture)}{inputs}{self.weights_digest}"

    def preprocess(self, images: Any) -> np.ndarray:
        """Resizes and normalises images as the model expects them.

        Args:
            images: An 8-bit array of shape (batch, height, width, channels), or a list of arrays,
                paths or Pillow images of any sizes.

        Returns:
            A float32 array of shape (batch, height, width, channels), at the model's input size.
        """
        scaling = self.normalization
        return np.concatenate(
            [scaling.on_device(scaling.on_host(b)) for b in self.preprocessor.batches(images)]
        )

    def at_size(self, side: int | None) -> Self:
        if side is None or (side, side) == self.preprocessor.shape[:2]:
            return self
        if len(self.preprocessor.shape) != 3:
            raise UserError(f"{self.name} takes vectors, so an image size does not apply.")
        preprocessor = dataclasses.replace(
            self.preprocessor, shape=(side, side, self.preprocessor.shape[2])
        )
        return self._refitted(preprocessor=preprocessor)

    def with_options(self, options: Mapping[str, Any]) -> Self:
        """With other values for the keys that `model.name=pretrained` has."""
        given = ModelConfig(PRETRAINED, **options).options
        options = {
            k: v for k, v in given.items() if v is not None and hasattr(self.architecture, k)
        }
        if lacking := [key for key, value in given.items() if value and key not in options]:
            raise UserError(f"{self.name} is a model without model.{lacking[0]}. Unset it.")
        architecture = self.architecture.changed(options)
        same = architecture == self.architecture
        return self if same else self._refitted(architecture=architecture)

    def with_module(self, architecture: ModelConfig) -> Self:
        """For a user's module, which takes the weights by their names and shapes."""
        return self._refitted(architecture=architecture)

    def with_head(self, head: Head) -> Self:
        """The old head stays if its classes are the same. A new dense one starts at zero."""
        if head.class_names and head.class_names == self.head.class_names:
            log.detail("Kept the head, since the classes are the same.")
            return self
        if not (head.outputs or self.head.outputs):
            return self
        if head.outputs and self.architecture.is_linear:
            raise UserError(
                f"{self.name} is a linear model with no backbone, so none of its weights apply to "
                "other labels."
            )
        if head.outputs:
            before = f"{self.head.outputs:,}" if self.head.outputs else "none"
            log.detail(f"Reset the head: {head.outputs:,} outputs, where it had {before}.")
        return self._refitted(head=head)

    def _refitted(self, **changes: Any) -> Self:
        """With weights of the shapes that these changes call for."""
        changed = dataclasses.replace(self, **changes)
        shapes = flatten_dict(
            summarize(changed.model, changed.preprocessor.shape).variables, sep="/"
        )
        own, fitted, resized = flatten_dict(self.variables, sep="/"), {}, []
        head = (
            {path for path in own | shapes if path.split("/")[1] == "head"}
            if "head" in changes
            else set()
        )
        if dropped := sorted(own.keys() - shapes.keys() - head):
            raise UserError(
                f"This model has no parameters that match {listing(dropped, 3)} of {self.name}."
            )
        if changed.head.outputs and "head" in changes and not head:
            raise UserError(f"{self.name} has no layer named `head` to replace.")
        # Zeros in a head of several layers would stay zeros.
        first = _initial(changed) if any(path.count("/") > 2 for path in head) else {}
        for path, like in shapes.items():
            if path in head:
                fitted[path] = np.asarray(first.get(path, np.zeros(like.shape, np.float32)))
            elif path in own and own[path].shape == like.shape:
                fitted[path] = own[path]
            elif path in own and path.endswith(("tokens/positions", "relative_bias")):
                fitted[path] = resize_table(path, own[path], like.shape, self.antialias)
                resized.append(
                    f"{path.removeprefix('params/')} {_grid(own[path])} to {_grid(like)}"
                )
            else:
                raise UserError(
                    f"The weights of {self.name} do not fit: {path} would be {like.shape} for "
                    f"inputs of {changed.preprocessor.shape}. Keep the size and the model keys "
                    "that it had."
                )
        if resized:
            log.detail(f"Resized {listing(resized, 2)}.")
        return dataclasses.replace(changed, variables=unflatten_dict(fitted, sep="/"))


def _initial(loaded: Pretrained) -> dict[str, Any]:
    start = jax.jit(functools.partial(loaded.model.init, **mode(loaded.model, False)))
    return flatten_dict(
        start(jax.random.key(0), np.zeros((1, *loaded.preprocessor.shape), "f4")), sep="/"
    )


def _grid(table: Any) -> str:
    return "{} x {}".format(*table.shape)
