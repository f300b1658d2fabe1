"""The model families. A run records its architecture, so its code hash leaves this file out."""

from typing import Any

from research.models import (
    crossvit,
    hybrid,
    igpt,
    mixer,
    mlp,
    poolformer,
    refiner,
    regionvit,
    resnet,
    shuffle,
    subnet,
    supernet,
    swin,
    tnt,
    vit,
    vt,
)

_FAMILIES = (
    *(mlp, vit, tnt, swin, shuffle, regionvit, refiner, resnet),
    *(vt, hybrid, crossvit, mixer, poolformer, igpt, subnet, supernet),
)
MODELS: dict[str, Any] = {name: size for one in _FAMILIES for name, size in one.SIZES.items()}
