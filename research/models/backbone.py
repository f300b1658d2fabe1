"""What every built-in model is: an encoder, and a dense head on its pooled features."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
from jaxtyping import Array, Float

from research.base.config import option
from research.models.layers.basic import Dense, Initializer, small_normal
from research.models.layers.block import Block


class Features(NamedTuple):
    pooled: Float[Array, "batch width"]
    stages: tuple[Float[Array, "batch ..."], ...] = ()  # Grids, or an MLP's hidden layers.


class Backbone(nn.Module):
    """A family subclasses this. Its fields made with `option` become the `model.*` keys.

    `model.apply(variables, images, method="encode")` gives the `Features`. A model of no classes
    has no head, and its output is the pooled features.
    """

    num_classes: int

    @nn.compact
    def __call__(
        self, images: Float[Array, "batch ..."], train: bool = False
    ) -> Float[Array, "batch classes"]:
        # Initialisation runs everything, so that the shape table counts the paper's operations.
        pooled = self.encode(images, train, stages=self.is_initializing()).pooled
        if not self.num_classes:
            return pooled
        return Dense(self.num_classes, kernel_init=self.head_initializer(), name="head")(pooled)

    def encode(
        self, images: Float[Array, "batch ..."], train: bool = False, stages: bool = True
    ) -> Features:
        """Without `stages`, a model may skip work that the pooled features do not depend on."""
        raise NotImplementedError

    @nn.nowrap
    def head_initializer(self) -> Initializer:
        return small_normal


class Transformer(Backbone):
    mlp_ratio: float = option(4.0, "The width of a block's MLP over the block's own.", above=0)
    dropout: float = option(0.0, "Inside each MLP, and on each branch.", least=0, below=1)
    stochastic_depth: float = option(
        0.0, "The chance that the last block's branch is dropped.", least=0, below=1
    )
    remat: bool = option(False, "Save memory by computing each block again for its gradient.")

    @nn.nowrap
    def block(self, mixer: Callable[..., nn.Module], drop: float, name: str, **more: Any) -> Block:
        kind = nn.remat(Block, static_argnums=(2, 3)) if self.remat else Block
        return kind(mixer, self.mlp_ratio, self.dropout, drop, name=name, **more)
