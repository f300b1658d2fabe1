"""The residual network.

He et al., 2016. Each unit adds a few convolutions to its input. A bottleneck has its stride on
the 3 x 3 convolution, as in torchvision and timm.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import flax.linen as nn
import jax

from research.base.config import option
from research.models.backbone import Backbone, Features
from research.models.layers.basic import Grid
from research.models.layers.convolution import Conv, he_by_outputs
from research.models.layers.norms import batch_norm
from research.models.layers.patches import check_images

Layer = Callable[..., nn.Module]
_CONV = functools.partial(Conv, kernel_init=he_by_outputs)


class ResidualBlock(nn.Module):
    width: int
    stride: int
    bottleneck: bool
    conv: Layer
    norm: Layer  # From a name and a first scale.

    @nn.compact
    def __call__(self, x: Grid) -> Grid:
        width, stride, y = self.width, self.stride, x
        layers = [(width, 3, stride), (width, 3, 1)]
        if self.bottleneck:
            layers = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        for number, layer in enumerate(layers):
            y = self.conv(*layer, name=f"conv{number}")(nn.relu(y) if number else y)
            # The last scale starts at 0, so that a new unit passes its input on.
            y = self.norm(f"norm{number}", float(number < len(layers) - 1))(y)
        if stride > 1 or y.shape != x.shape:
            x = self.norm("shortcut_norm")(self.conv(y.shape[-1], 1, stride, name="shortcut")(x))
        return nn.relu(x + y)


def run_stages(x: Grid, width: int, depths: Sequence[int], *style: Any) -> list[Grid]:
    """With `ResidualBlock`s of this style, in the module that calls it."""
    maps = []
    for stage, depth in enumerate(depths):
        for number in range(depth):
            stride, name = 2 if stage and not number else 1, f"stage{stage}_block{number}"
            x = ResidualBlock(width * 2**stage, stride, *style, name=name)(x)
        maps.append(x)
    return maps


class ResNet(Backbone):
    width: int = option(64, "The channels of the first stage.", ge=1)
    depths: tuple[int, ...] = option((2, 2, 2, 2), "The units of each stage.", ge=1)
    bottleneck: bool = option(False, "Units of three convolutions, four times as wide outside.")
    stem_size: Literal["large", "small"] = option(
        "large", "`large` (7 x 7 and a pool, to a quarter of the size) or `small` (3 x 3)."
    )

    @nn.compact
    def encode(self, images: Grid, train: bool = False, stages: bool = True) -> Features:
        maps = self.trunk(images, train)
        x = jax.lax.optimization_barrier(maps[-1])  # Fused with the mean, its products are slow.
        return Features(x.mean(axis=(1, 2)), tuple(maps))

    @nn.nowrap
    def trunk(self, images: Grid, train: bool) -> list[Grid]:
        size, stride = (7, 2) if self.stem_size == "large" else (3, 1)
        norm = functools.partial(batch_norm, train)
        x = _CONV(self.width, size, stride, name="stem")(check_images(images))
        x = nn.relu(norm("stem_norm")(x))
        if self.stem_size == "large":
            x = nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        return run_stages(x, self.width, self.depths, self.bottleneck, _CONV, norm)


SIZES = {
    "resnet_micro": functools.partial(ResNet, width=16, depths=(1, 1, 1), stem_size="small"),
    "resnet18": functools.partial(ResNet),
    "resnet34": functools.partial(ResNet, depths=(3, 4, 6, 3)),
    "resnet50": functools.partial(ResNet, depths=(3, 4, 6, 3), bottleneck=True),
}
