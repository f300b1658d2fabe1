"""A ViT on a ResNet's feature map.

Dosovitskiy et al., 2021. The trunk is that of Kolesnikov et al., Big Transfer, 2020, with the norms
after the convolutions: GroupNorm and standardised weights, so that no example depends on its batch.
"""

import functools
import math

import flax.linen as nn

from research.base.config import option
from research.models.layers.basic import Grid
from research.models.layers.convolution import Conv, he_by_outputs
from research.models.layers.norms import GroupNorm
from research.models.layers.patches import check_images
from research.models.resnet import run_stages
from research.models.vit import ViT

_GROUPS = 32
_CONV = functools.partial(Conv, kernel_init=he_by_outputs, padding="SAME", standardize=True)


class Trunk(nn.Module):
    width: int
    depths: tuple[int, ...]

    @nn.compact
    def __call__(self, images: Grid) -> Grid:
        groups = math.gcd(_GROUPS, self.width, self.width // 2)  # Of two channels or more.

        def norm(name: str, scale: float = 1.0) -> nn.Module:
            return GroupNorm(groups=groups, first_scale=scale, name=name)

        x = nn.relu(norm("stem_norm")(_CONV(self.width, 7, 2, name="stem")(images)))
        x = nn.max_pool(x, (3, 3), (2, 2), "SAME")
        return run_stages(x, self.width, self.depths, True, _CONV, norm)[-1]


class Hybrid(ViT):
    patch_size: int = option(1, "The side of a patch, on the trunk's map.", ge=1)
    trunk_width: int = option(64, "The channels of the trunk's first convolution.", ge=1)
    trunk_depths: tuple[int, ...] = option((3, 4, 9), "The units of each of its stages.", ge=1)

    @nn.nowrap
    def embed(self, images: Grid, train: bool) -> Grid:
        trunk = Trunk(self.trunk_width, self.trunk_depths, name="trunk")
        return super().embed(trunk(check_images(images)), train)

    @nn.nowrap
    def rollout_stride(self) -> int | None:
        stride = super().rollout_stride()
        return stride and stride * 2 ** (1 + len(self.trunk_depths))


SIZES = {
    "hybrid_vit_micro": functools.partial(
        Hybrid, trunk_width=16, trunk_depths=(1, 1), width=96, depth=3, heads=3, mlp_ratio=2.0
    ),
    "hybrid_vit_base": functools.partial(Hybrid),
}
