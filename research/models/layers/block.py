"""The pre-norm transformer block."""

from collections.abc import Callable

import flax.linen as nn
import numpy as np
from jaxtyping import Array, Float

from research.models.layers.basic import Dense, LayerNorm, gelu

_FIRST_LAYER_SCALE = 0.1  # As Touvron et al., 2021, have it for up to 18 blocks.


class FeedForward(nn.Module):
    ratio: float
    dropout: float = 0.0

    @nn.compact
    def __call__(
        self, x: Float[Array, "*batch width"], train: bool
    ) -> Float[Array, "*batch width"]:
        hidden = gelu(Dense(max(1, int(x.shape[-1] * self.ratio)), name="up")(x))
        hidden = nn.Dropout(self.dropout, deterministic=not train)(hidden)
        return Dense(x.shape[-1], name="down")(hidden)


class Block(nn.Module):
    """x + mix(norm x), then x + mlp(norm x). `mixer` makes the layer that mixes tokens."""

    mixer: Callable[..., nn.Module]
    mlp_ratio: float
    dropout: float = 0.0
    stochastic_depth: float = 0.0
    epsilon: float = 1e-5
    layer_scale: bool = False

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch *tokens width"], train: bool, queries: int | None
    ) -> Float[Array, "batch *queries width"]:
        """With `queries`, only that many leading tokens get an output."""

        def finished(branch: Array, name: str) -> Array:
            if self.layer_scale:
                start = nn.initializers.constant(_FIRST_LAYER_SCALE)
                branch = branch * self.param(f"{name}_scale", start, branch.shape[-1:])
            branch = nn.Dropout(self.dropout, deterministic=not train)(branch)
            whole_examples = tuple(range(1, branch.ndim))
            return nn.Dropout(self.stochastic_depth, whole_examples, not train)(branch)

        mix, normed = self.mixer(name="mixer"), LayerNorm(self.epsilon, name="mixer_norm")(x)
        mixed = mix(normed) if queries is None else mix(normed, queries=queries)
        # The sums stay in float32.
        x = x[..., :queries, :] + finished(mixed, "mixer").astype(normed.dtype)
        mlp = FeedForward(self.mlp_ratio, self.dropout, name="mlp")
        return x + finished(mlp(LayerNorm(self.epsilon, name="mlp_norm")(x), train), "mlp")


def ramp(last: float, blocks: int) -> list[float]:
    """Each block's stochastic depth: from 0 at the first to `last`."""
    return np.linspace(0, last, blocks).tolist() if blocks > 1 else [last]
