"""A ViT whose blocks each have their own heads and MLP: what an architecture search finds.

As in AutoFormer (Chen et al., 2021), a head's width is fixed, so attention need not be as wide as
a token. As in GLiT (Chen et al., 2021), some heads may convolve along the tokens instead.
"""

import functools
from collections.abc import Iterator

import flax.linen as nn

from research.base.config import option
from research.models.backbone import Features, Transformer, unequal_lengths
from research.models.layers.attention import Attention
from research.models.layers.basic import Dense, Grid, Tokens
from research.models.layers.block import drop_path_rates
from research.models.layers.convolution import Depthwise
from research.models.layers.norms import LayerNorm
from research.models.layers.patches import PatchTokens
from research.models.layers.positions import on_grid

LOCAL_REACH = 5


class GlobalAndLocal(nn.Module):
    """GLiT's BatchNorm is left out, since in a supernet its statistics would suit no subnet."""

    heads: int
    local_heads: int
    head_width: int

    @nn.compact
    def __call__(self, x: Tokens, queries: int | None = None) -> Tokens:
        attending, local = self.heads - self.local_heads, self.local_heads * self.head_width
        attention = Attention(attending, inner=attending * self.head_width, name="attention")
        mixed = attention(x, queries=queries)
        if not local:
            return mixed
        gated = nn.glu(Dense(2 * local, name="gate")(x))
        near = Depthwise((1, LOCAL_REACH), name="conv")(gated[:, None])[:, 0, :queries]
        return mixed + Dense(x.shape[-1], use_bias=False, name="project")(nn.swish(near))


class Subnet(Transformer):
    mlp_ratio: tuple[float, ...] = option((2.0, 2.0), "Of each block's MLP to `width`.", gt=0)  # type: ignore[assignment]
    patch_size: int = option(7, "The side of a patch, in pixels.", ge=1)
    width: int = option(96, "The channels of a token.", ge=1)
    head_width: int = option(24, "The channels of a head.", ge=1)
    heads: tuple[int, ...] = option((4, 4), "Of each block.", ge=1)
    local_heads: tuple[int, ...] = option((0, 0), "How many of those convolve.", ge=0)

    @nn.compact
    def encode(self, images: Grid, train: bool = False, stages: bool = True) -> Features:
        x, size = PatchTokens(self.patch_size, self.width, name="embedding")(images)
        drops, maps = drop_path_rates(self.stochastic_depth, len(self.heads)), []
        blocks = zip(self.heads, self.local_heads, self.mlp_ratio, drops, strict=True)
        for number, (heads, local, ratio, drop) in enumerate(blocks):
            mixer = functools.partial(GlobalAndLocal, heads, local, self.head_width)
            queries = 1 if number == len(drops) - 1 and self.may_skip_tokens(stages) else None
            x = self.block(mixer, drop, f"block{number}", mlp_ratio=ratio)(x, train, queries)
            if stages:
                maps.append(on_grid(x, size)[1])
        return Features(LayerNorm(name="norm")(x[:, 0]), tuple(maps))

    @nn.nowrap
    def conflicts(self) -> Iterator[str]:
        yield from unequal_lengths(
            heads=self.heads, local_heads=self.local_heads, mlp_ratio=self.mlp_ratio
        )
        if any(local >= heads for heads, local in zip(self.heads, self.local_heads, strict=False)):
            yield "Each block needs a head that attends. Lower model.local_heads."


SIZES = {"subnet": functools.partial(Subnet)}
