"""The residual network.

He et al., 2016. Each unit adds a few convolutions to its input. A bottleneck has its stride on
the 3 x 3 convolution, as in torchvision and timm.
"""

import functools
from typing import Literal

import flax.linen as nn
import jax
from jaxtyping import Array, Float

from research.base.config import option
from research.base.errors import UserError
from research.models.backbone import Backbone, Features
from research.models.layers.basic import Conv, batch_norm


class Unit(nn.Module):
    width: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch rows columns channels"], train: bool
    ) -> Float[Array, "batch new_rows new_columns new_channels"]:
        width, stride, y = self.width, self.stride, x
        layers = [(width, 3, stride), (width, 3, 1)]
        if self.bottleneck:
            layers = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        for number, layer in enumerate(layers):
            y = Conv(*layer, name=f"conv{number}")(nn.relu(y) if number else y)
            # The last scale starts at 0, so that a new unit passes its input on.
            y = batch_norm(train, f"norm{number}", scale=float(number < len(layers) - 1))(y)
        if stride > 1 or y.shape != x.shape:
            x = Conv(y.shape[-1], 1, stride, name="shortcut")(x)
            x = batch_norm(train, "shortcut_norm")(x)
        return nn.relu(x + y)


class ResNet(Backbone):
    width: int = option(64, "The channels of the first stage.", least=1)
    depths: tuple[int, ...] = option((2, 2, 2, 2), "The units of each stage.", least=1)
    bottleneck: bool = option(False, "Units of three convolutions, four times as wide outside.")
    stem_size: Literal["large", "small"] = option(
        "large", "`large` (7 x 7 and a pool, to a quarter of the size) or `small` (3 x 3)."
    )

    @nn.compact
    def encode(
        self,
        images: Float[Array, "batch height width channels"],
        train: bool = False,
        stages: bool = True,
    ) -> Features:
        if images.ndim != 4:
            raise UserError("it needs images, as (batch, height, width, channels)")
        size, stride = (7, 2) if self.stem_size == "large" else (3, 1)
        x = Conv(self.width, size, stride, name="stem")(images)
        x = nn.relu(batch_norm(train, "stem_norm")(x))
        if self.stem_size == "large":
            x = nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        maps = []
        for stage, depth in enumerate(self.depths):
            for number in range(depth):
                stride, name = 2 if stage and not number else 1, f"stage{stage}_block{number}"
                x = Unit(self.width * 2**stage, stride, self.bottleneck, name=name)(x, train)
            maps.append(x)
        x = jax.lax.optimization_barrier(x)  # Fused with the mean, the last products are slow.
        return Features(x.mean(axis=(1, 2)), tuple(maps))


SIZES = {
    "resnet_micro": functools.partial(ResNet, width=16, depths=(1, 1, 1), stem_size="small"),
    "resnet18": functools.partial(ResNet),
    "resnet34": functools.partial(ResNet, depths=(3, 4, 6, 3)),
    "resnet50": functools.partial(ResNet, depths=(3, 4, 6, 3), bottleneck=True),
}
