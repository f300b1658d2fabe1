"""The `augment` section of a training config."""

import dataclasses
from typing import ClassVar, Literal

import numpy as np

from research.base.config import Section, option, settings
from research.base.errors import UserError


@dataclasses.dataclass
class AugmentConfig(Section):
    prefix: ClassVar[str] = "augment."

    resized_crop: float | None = option(
        None, "Random resized crops, of at least this share of the area.", gt=0, le=1
    )
    crop: int = option(0, "Pad by this many pixels, and crop at random.", ge=0)
    flip: bool = option(False, "Mirror half of the images left to right.")
    policy: Literal["off", "randaugment", "trivialaugment"] = option(
        "off", "`randaugment`, `trivialaugment` or `off`."
    )
    operations: int = option(2, "How many RandAugment applies.", ge=1, le=8)
    magnitude: int = option(9, "RandAugment's strength, out of 30.", ge=0, le=30)
    erasing: float = option(0.0, "The chance that a rectangle turns to noise.", ge=0, le=1)
    mixup: float = option(0.0, "Mixup's alpha. 0 is off.", ge=0)
    cutmix: float = option(0.0, "CutMix's alpha. 0 is off.", ge=0)

    @property
    def in_use(self) -> list[str]:
        off = AugmentConfig(operations=self.operations, magnitude=self.magnitude)
        return [key for key, value, *_ in settings(self) if value != getattr(off, key)]

    def check(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        if len(shape) != 3:
            if keys := [key for key in self.in_use if key != "mixup"]:
                raise UserError(
                    f"augment.{keys[0]} needs images, but the inputs are feature vectors. Turn it "
                    "off."
                )
        elif self.crop >= min(shape[:2]):
            raise UserError(f"augment.crop={self.crop} could crop a whole image away. Lower it.")
        elif self.policy != "off" and shape[2] not in (1, 3):
            raise UserError(
                f"augment.policy needs grey or colour images, and these have {shape[2]} channels. "
                "Turn it off."
            )
        elif self.policy != "off" and dtype != np.uint8:
            raise UserError(
                f"augment.policy needs 8-bit images, and these are {dtype}. Turn it off."
            )
