"""The `data` section of every experiment's config."""

import dataclasses
import os
from typing import ClassVar, Literal

from research.base.config import Section, option
from research.base.errors import UserError


@dataclasses.dataclass
class DataConfig(Section):
    prefix: ClassVar[str] = "data."

    source: str = option("sample", "`sample`, `tfds:NAME`, or the path of a folder or file.")
    image_size: int | None = option(
        None,
        "The height and width to resize images to. Unset, small images keep their size.",
        ge=1,
        lt=4097,
    )
    resize: Literal["auto", "squash", "crop"] = option(
        "auto",
        "`squash` resizes the whole image, and `crop` takes its centre. `auto` squashes, but keeps "
        "a checkpoint's own crop for each image of which that leaves half or more.",
    )
    crop_fraction: float | None = option(
        None,
        "The share of the resized side that the centre crop keeps. Unset, all or a checkpoint's.",
        ge=0.1,
        le=1,
    )
    value_range: tuple[float, ...] | None = option(
        None,
        "LOW,HIGH: the values that become black and white in image files of over 8 bits. Unset, "
        "the range of the training images.",
    )
    shots: int | None = option(None, "Train on this many examples of each class.", ge=1)
    train_limit: int | None = option(None, "Train on a stratified subset of this size.", ge=1)
    validation_limit: int | None = option(
        None, "Validate on a stratified subset of this size.", ge=1
    )
    test_limit: int | None = option(None, "Test on a stratified subset of this size.", ge=1)
    seed: int = option(0, "Fixes splits, limits and folds.", ge=0)
    validation_fraction: float = option(
        0.1, "The share cut for validation if the source has none.", gt=0, lt=1
    )
    hold_out: bool = option(
        False, "Never fit on the validation cut, not even k-NN or a linear model for its test."
    )
    test_fraction: float = option(
        0.2, "The share cut for the test if the source has none.", gt=0, lt=1
    )
    test_from: Literal["train", "validation"] = option(
        "train",
        "If the source has no labelled test split: cut one from `train`, or test on its "
        "`validation` split, as is usual for ImageNet.",
    )
    near_copies: bool = option(
        True, "Treat resaved, resized or retouched copies of an image as duplicates of it."
    )
    split_rules: int = option(
        2, "1 reads labels and cuts splits as runs of format version 1 did.", ge=1, le=2
    )
    classes: tuple[str, ...] | None = option(None, "Keep only these classes.", distinct=True)
    positive_class: str | None = option(None, "Set this class against all the others.")
    target: Literal["auto", "class", "number"] = option(
        "auto", "`class` or `number` (regression). `auto` takes fractions for numbers."
    )
    file_column: str | None = option(None, "The CSV column or TFDS feature with the images.")
    label_column: str | None = option(
        None, "The CSV column or TFDS feature with the labels; or `folder`."
    )
    split_column: str | None = option(None, "The CSV column with the splits, or `off`.")
    group_column: str | None = option(
        None, "What names groups that a split must not divide; or `subfolder`, or `off`."
    )
    data_dir: str | None = option(None, "Where TFDS keeps its data sets.")
    train_split: str | None = option(None, "A TFDS split or slice, such as `train[:90%]`.")
    validation_split: str | None = option(None, "A TFDS split or slice.")
    test_split: str | None = option(None, "A TFDS split or slice.")
    memory_gb: float = option(4.0, "Images that decode to more than this are streamed.", gt=0)

    def resolve(self) -> None:
        """Spells the source so that it means the same from any working directory."""
        if not self.source:
            raise UserError("data.source is empty. Give a path, `sample` or `tfds:NAME`.")
        if self.shots and self.train_limit:
            raise UserError("data.shots and data.train_limit are both set. Keep one.")
        if self.value_range and (
            len(self.value_range) != 2 or self.value_range[0] >= self.value_range[1]
        ):
            raise UserError("data.value_range must be LOW,HIGH, with LOW below HIGH.")
        if self.crop_fraction and self.resize == "squash":
            raise UserError("data.crop_fraction and data.resize=squash are both set. Keep one.")
        self.hold_out |= bool(self.shots)  # Or validation would take some of them.
        if self.source != "sample" and not self.source.startswith("tfds:"):
            self.source = os.path.abspath(os.path.expanduser(self.source))
