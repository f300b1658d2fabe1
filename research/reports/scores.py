"""How scores and variants are written."""

from collections.abc import Mapping
from typing import NamedTuple


class Score(NamedTuple):
    title: str
    higher_is_better: bool
    percent: bool = False

    @property
    def unit(self) -> int:
        return 100 if self.percent else 1

    def text(self, value: float | None, sign: str = "") -> str:
        """Without its unit."""
        if value is None:
            return "undefined"
        return f"{100 * value:{sign}.2f}" if self.percent else f"{value:{sign}#.4g}".rstrip(".")

    def with_unit(self, value: float | None) -> str:
        return self.text(value) + "%" * (self.percent and value is not None)

    def heading(self, split: str) -> str:
        name = self.title if self.title[:2].isupper() else self.title.lower()
        return f"{split} {name}{' (%)' * self.percent}"


SCORES = {
    "accuracy": Score("Accuracy", True, percent=True),
    "top5_accuracy": Score("Top-5 accuracy", True, percent=True),
    "balanced_accuracy": Score("Balanced accuracy", True, percent=True),
    "roc_auc": Score("ROC-AUC", True),
    "calibration_error": Score("Calibration error", False),
    "rmse": Score("RMSE", False),
    "r2": Score("R²", True),
    "loss": Score("Loss", False),
    "pixel_loss": Score("Next-pixel loss", False),
}


def label_of(columns: Mapping[str, str]) -> str:
    """`wide, learning_rate=0.1`, from a variant's name and its value on each axis."""
    leaves = [key.rpartition(".")[2] for key in columns]
    return ", ".join(
        value
        if key in ("variant", "run")
        else f"{leaf if leaves.count(leaf) == 1 else key}={value}"
        for leaf, (key, value) in zip(leaves, columns.items(), strict=True)
    )
