"""The transformer block, with its choices of norm and shortcut."""

import functools
from collections.abc import Callable
from typing import Literal

import flax.linen as nn
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float

from research.models.layers.basic import Dense, gelu, small_normal, to_f32
from research.models.layers.norms import NormKind, make_norm

Shortcut = Literal["plain", "layerscale", "rezero", "augmented"]
CIRCULANT_BLOCKS, _PATHS, _AUGMENTED_SHARE = 4, 2, 0.75


class FeedForward(nn.Module):
    ratio: float
    dropout: float = 0.0
    activation: Callable[[Array], Array] = gelu
    use_bias: bool = True

    @nn.compact
    def __call__(
        self, x: Float[Array, "*batch width"], train: bool
    ) -> Float[Array, "*batch width"]:
        hidden = Dense(max(1, int(x.shape[-1] * self.ratio)), self.use_bias, name="up")(x)
        hidden = nn.Dropout(self.dropout, deterministic=not train)(self.activation(hidden))
        return Dense(x.shape[-1], self.use_bias, name="down")(hidden)


class AugmentedPaths(nn.Module):
    """Tang et al., Augmented Shortcuts, 2021. Two cheap layers, whose blocks are circulant."""

    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        width, side = x.shape[-1], x.shape[-1] // CIRCULANT_BLOCKS
        shape = _PATHS, CIRCULANT_BLOCKS, CIRCULANT_BLOCKS, side
        offsets = (np.arange(side) - np.arange(side)[:, None]) % side
        blocks = self.param("kernel", small_normal, shape)[..., offsets]
        kernel = rearrange(blocks, "path i j row column -> (i row) (path j column)")
        y = x.astype(kernel.dtype).reshape(-1, width) @ kernel
        y = gelu(y + self.param("bias", nn.initializers.zeros, (_PATHS * width,)))
        return (y[:, :width] + y[:, width:]).reshape(x.shape)


class Block(nn.Module):
    """A branch that mixes tokens, and then an MLP. `mixer` makes the layer of the first."""

    mixer: Callable[..., nn.Module]
    mlp_ratio: float
    dropout: float = 0.0
    stochastic_depth: float = 0.0
    epsilon: float = 1e-5
    norm: NormKind = "layernorm"
    post_norm: bool = False
    shortcut: Shortcut = "plain"
    first_scale: float = 0.1  # LayerScale's, as Touvron et al., 2021, have it up to 18 blocks.
    activation: Callable[[Array], Array] = gelu
    use_bias: bool = True

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch *tokens width"], train: bool, queries: int | None
    ) -> Float[Array, "batch *queries width"]:
        """With `queries`, only that many leading tokens get an output."""
        mix = self.mixer(name="mixer")
        branch = mix if queries is None else functools.partial(mix, queries=queries)
        return self.add("mlp", self.mlp(train), self.add("mixer", branch, x, train), train)

    @nn.nowrap
    def mlp(self, train: bool) -> Callable[[Array], Array]:
        layer = FeedForward(
            self.mlp_ratio, self.dropout, self.activation, self.use_bias, name="mlp"
        )
        return functools.partial(layer, train=train)

    @nn.nowrap
    def add(self, name: str, branch: Callable[[Array], Array], x: Array, train: bool) -> Array:
        """One residual step, such as x + branch(norm x). The sum stays in float32."""
        x, rezero = to_f32(x), self.shortcut == "rezero"
        given = x if rezero or self.post_norm else self.normed(name, x, train)
        y = branch(given)
        if rezero:  # Both branches have the same gate.
            gate: Array = self.get_variable("params", "gate")
            y = y * (self.param("gate", nn.initializers.zeros, ()) if name == "mixer" else gate)
        if self.shortcut == "layerscale":
            start = nn.initializers.constant(self.first_scale)
            y = y * self.param(f"{name}_scale", start, y.shape[-1:])
        x = x[..., : y.shape[-2], :] + self.drop_path(y, train).astype(x.dtype)
        if self.shortcut == "augmented":
            paths = AugmentedPaths(name=f"{name}_paths")(given[..., : y.shape[-2], :])
            x = _AUGMENTED_SHARE * (x + paths)
        return self.normed(name, x, train) if self.post_norm else x

    @nn.nowrap
    def normed(self, name: str, x: Array, train: bool) -> Array:
        return make_norm(self.norm, self.epsilon, train, f"{name}_norm")(x)

    @nn.nowrap
    def drop_path(self, branch: Array, train: bool) -> Array:
        branch = nn.Dropout(self.dropout, deterministic=not train)(branch)
        whole_examples = tuple(range(1, branch.ndim))
        return nn.Dropout(self.stochastic_depth, whole_examples, not train)(branch)


def drop_path_rates(last: float, blocks: int) -> list[float]:
    """Each block's stochastic depth: from 0 at the first to `last`."""
    return np.linspace(0, last, blocks).tolist() if blocks > 1 else [last]
