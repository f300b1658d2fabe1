"""What every built-in model is: an encoder, and a dense head on its pooled features."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import flax.linen as nn
import numpy as np
from jaxtyping import Array, Float

from research.base.config import as_flag_text, option
from research.base.errors import UserError
from research.models.layers.basic import Dense, Initializer, small_normal
from research.models.layers.block import Block


class Features(NamedTuple):
    pooled: Float[Array, "batch width"]
    stages: tuple[Float[Array, "batch ..."], ...] = ()  # Grids, or an MLP's hidden layers.


class Backbone(nn.Module):
    """The base class of models. Fields that are made with `option` become `model.*` keys.

    `model.apply(variables, images, method="encode")` gives the `Features`. With `num_classes=0`
    it has no head, and its output is the pooled features.
    """

    num_classes: int

    @nn.compact
    def __call__(
        self, images: Float[Array, "batch ..."], train: bool = False
    ) -> Float[Array, "batch classes"]:
        # Initialisation runs everything, so that the shape table counts the paper's operations.
        pooled = self.encode(images, train, stages=self.is_initializing()).pooled
        return self.classify(pooled) if self.num_classes else pooled

    def encode(
        self, images: Float[Array, "batch ..."], train: bool = False, stages: bool = True
    ) -> Features:
        """Computes the features of normalised images of shape (batch, height, width, channels).

        Args:
            images: A batch of inputs.
            train: Whether dropout is on and BatchNorm uses the batch's statistics.
            stages: If false, the model may leave out `Features.stages`, and skip any work that
                the pooled features do not depend on.
        """
        raise NotImplementedError

    @nn.nowrap
    def classify(self, pooled: Float[Array, "batch width"]) -> Float[Array, "batch classes"]:
        return Dense(self.num_classes, kernel_init=self.head_initializer(), name="head")(pooled)

    @nn.nowrap
    def head_initializer(self) -> Initializer:
        return small_normal

    @nn.nowrap
    def as_head(self, kernel: np.ndarray, bias: np.ndarray) -> dict[str, Any]:
        """The head's parameters that make it this dense layer on the pooled features."""
        return {"kernel": kernel, "bias": bias}

    @nn.nowrap
    def conflicts(self) -> Iterator[str]:
        """Why its keys make no sense together, whatever the images."""
        yield from ()

    @nn.nowrap
    def unused_keys(self) -> dict[str, str]:
        """The keys that other keys leave without effect, and why."""
        return {}

    @nn.nowrap
    def rollout_stride(self) -> int | None:
        """The pixels from one token to the next, if attention can be traced to the class token."""
        return None

    @nn.nowrap
    def check(self) -> None:
        for conflict in self.conflicts():
            raise UserError(conflict)


class Transformer(Backbone):
    mlp_ratio: float = option(4.0, "The MLP's hidden width, as a multiple of the model's.", gt=0)
    dropout: float = option(0.0, "The dropout rate in each MLP and residual branch.", ge=0, lt=1)
    stochastic_depth: float = option(0.0, "The drop path rate of the last block.", ge=0, lt=1)
    remat: bool = option(False, "Save memory by gradient checkpointing of each block.")

    @nn.nowrap
    def may_skip_tokens(self, stages: bool) -> bool:
        """Whether the last block may compute only the tokens that the head reads.

        A user's subclass may read others, or have layers that cannot skip any.
        """
        return not stages and type(self).__module__.startswith(f"{__package__}.")

    @nn.nowrap
    def block(
        self,
        mixer: Callable[..., nn.Module],
        drop: float,
        name: str,
        kind: type[Block] = Block,
        **more: Any,
    ) -> Any:
        kind = nn.remat(kind, static_argnums=(2, 3)) if self.remat else kind
        usual: Any = {
            "mlp_ratio": self.mlp_ratio,
            "dropout": self.dropout,
            "stochastic_depth": drop,
        }
        return kind(mixer, **usual | more, name=name)


class HierarchicalTransformer(Transformer):
    """Between stages the grid halves and the width doubles."""

    window: int = option(7, "The side of a window, in tokens.", ge=1)
    width: int = option(96, "The channels of the first stage.", ge=1)
    depths: tuple[int, ...] = option((2, 2, 6, 2), "The blocks of each stage.", ge=1)
    heads: tuple[int, ...] = option((3, 6, 12, 24), "The attention heads of each stage.", ge=1)

    @nn.nowrap
    def conflicts(self) -> Iterator[str]:
        yield from unequal_lengths(depths=self.depths, heads=self.heads)
        for stage, heads in enumerate(self.heads):
            yield from uneven_heads(self.width * 2**stage, heads)


def uneven_heads(width: int, heads: int) -> Iterator[str]:
    if width % heads:
        yield f"A width of {width} cannot be split into {heads} heads. Change either."


def unequal_lengths(**lists: tuple[float, ...]) -> Iterator[str]:
    if len(set(map(len, lists.values()))) > 1:
        given = " and ".join(f"model.{key}={as_flag_text(own)}" for key, own in lists.items())
        yield f"{given} differ in length. Give as many of each."
