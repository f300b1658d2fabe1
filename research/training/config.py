"""The training keys of a config."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Literal

from research.base import log
from research.base.config import Section, option, settings
from research.base.errors import UserError
from research.data.augment.config import AugmentConfig
from research.models.config import PRETRAINED, ModelConfig
from research.models.igpt import IGPT

_MOST_STEPS = 2**31 - 1
# These are means to the optimum, so the answer is the same.
_IDLE_IN_A_SOLVER = (
    *("batch_size", "accumulation", "shard_parameters"),
    *(f"optimizer.{key}" for key in ("learning_rate", "schedule", "warmup", "layer_decay")),
    *(f"optimizer.{key}" for key in ("momentum", "beta2", "clip")),
)


@dataclasses.dataclass
class OptimizerConfig(Section):
    prefix: ClassVar[str] = "optimizer."

    name: Literal["sgd", "adamw", "muon", "lbfgs"] = option(
        "adamw", "sgd, adamw, muon, or lbfgs (full batch, for the linear model)."
    )
    learning_rate: float = option(1e-3, "At its peak.", ge=0, lt=1e38)
    layer_decay: float = option(
        1.0, "Each block's rate over that of the block after it.", gt=0, le=1
    )
    schedule: Literal["cosine", "linear", "constant"] = option(
        "cosine", "After warm-up: cosine or linear, down to 0, or constant."
    )
    warmup: float = option(0.05, "The share of the steps that warm up.", ge=0, lt=1)
    momentum: float = option(0.9, "SGD's and Muon's, and Adam's first beta.", ge=0, lt=1)
    beta2: float = option(0.999, "Adam's second beta.", ge=0, lt=1)
    weight_decay: float = option(0.0, "On weights alone. Decoupled, except for SGD.", ge=0)
    l2: float = option(0.0, "The lambda of the penalty lambda / 2m * sum(w^2).", ge=0)
    l1: float = option(0.0, "The lambda of the penalty lambda / m * sum(|w|).", ge=0)
    clip: float | None = option(None, "The largest global norm of a gradient.", gt=0)
    ema: float | None = option(
        None, "Evaluate a moving average of the weights, with this decay.", gt=0, lt=1
    )
    tolerance: float = option(1e-5, "lbfgs stops when no gradient exceeds this.", gt=0)

    @property
    def solves(self) -> bool:
        """Whether it goes to the optimum on the full batch, and so has nothing random."""
        return self.name == "lbfgs"


@dataclasses.dataclass
class TrainConfig(Section):
    model: ModelConfig = dataclasses.field(default_factory=ModelConfig)
    optimizer: OptimizerConfig = dataclasses.field(default_factory=OptimizerConfig)
    augment: AugmentConfig = dataclasses.field(default_factory=AugmentConfig)
    pretrained: str | None = option(
        None, "Start from these weights: a Hugging Face name, a folder, a run or an exported file."
    )
    freeze: bool = option(False, "Train the head alone.")
    epochs: int | None = option(None, "Passes over the data. It clears `steps`.", ge=1)
    steps: int | None = option(None, "Updates. It clears `epochs`.", ge=1, lt=_MOST_STEPS)
    min_steps: int | None = option(
        None,
        "Train for this many steps if `epochs` come to fewer. Setting epochs or steps clears it.",
        ge=1,
    )
    batch_size: int = option(128, "Examples in an update, over all devices.", ge=1, le=2**20)
    accumulation: int = option(1, "Micro-batches in a batch, to save memory.", ge=1)
    ghost_batch_norm: bool = option(
        False, "Allow accumulation with BatchNorm, which then normalises each micro-batch."
    )
    shard_parameters: bool = option(
        False, "Divide the weights and the optimizer's state among the devices, to save memory."
    )
    precision: Literal["auto", "float32", "bfloat16"] = option(
        "auto", "Of products in training. `auto` takes bfloat16 where the hardware gains from it."
    )
    normalize: Literal["standard", "unit"] = option(
        "standard", "`standard` (mean 0, deviation 1) or `unit` (8-bit values over 255)."
    )
    loss: Literal["auto", "cross_entropy", "squared", "next_pixel"] = option(
        "auto", "`cross_entropy` (auto, for classes), `squared`, or for iGPT `next_pixel`."
    )
    loss_function: Callable | None = option(
        None, "In a config file: your own loss(outputs, targets), with a value for each example."
    )
    label_smoothing: float = option(0.0, "The share of a label spread evenly.", ge=0, lt=1)
    class_weights: tuple[str, ...] | None = option(
        None, "`balanced`, or a number for each class, in the order of the class names."
    )
    best_by: Literal["auto", "accuracy", "balanced_accuracy", "loss", "last"] = option(
        "auto",
        "The final weights are tested, unless an earlier checkpoint is better beyond noise by "
        "accuracy (auto, for classes), balanced_accuracy or loss. `last` always tests the final.",
    )
    eval_every: int | None = option(None, "Steps between validations. Unset, an epoch.", ge=1)
    checkpoint_every: int | None = option(
        None, "Steps between checkpoints. Unset, they go by the clock.", ge=1
    )

    def __post_init__(self) -> None:
        if self.steps is not None and self.epochs is not None:
            raise UserError("Give steps or epochs, not both.")

    def __setattr__(self, name: str, value: Any) -> None:
        constructing = "checkpoint_every" not in vars(self)
        super().__setattr__(name, value)
        other = {"steps": "epochs", "epochs": "steps"}.get(name)
        if other and not constructing and getattr(self, name) is not None:
            setattr(self, other, None)
            self.min_steps = None  # A length that the user chose is taken literally.

    def total_steps(self, steps_per_epoch: int) -> int:
        steps = self.steps or max((self.epochs or 0) * steps_per_epoch, self.min_steps or 0)
        if steps >= _MOST_STEPS:
            raise UserError(f"That is {steps:,} steps, and the limit is {_MOST_STEPS:,}.")
        return steps

    @property
    def user_code(self) -> list[Callable]:
        return [part for part in (self.model.module, self.loss_function) if part is not None]

    @property
    def unused_keys(self) -> dict[str, str]:
        """The keys that other keys leave without effect, and why."""
        name, idle = self.optimizer.name, ["optimizer.tolerance"]
        if self.optimizer.solves:
            idle = list(_IDLE_IN_A_SOLVER)
        if name == "sgd":
            idle.append("optimizer.beta2")
        found = dict.fromkeys(idle, f"under optimizer.name={name}")
        found |= self.model.unused_keys
        if self.steps:
            found["min_steps"] = "beside steps"
        if self.pretrained:
            found["normalize"] = "beside pretrained, whose own statistics are used"
        if self.freeze:
            found["optimizer.layer_decay"] = "with freeze"
            found |= dict.fromkeys(("model.dropout", "model.stochastic_depth"), "with freeze")
        if self.augment.policy != "randaugment":
            found |= dict.fromkeys(
                ("augment.operations", "augment.magnitude"), "without RandAugment"
            )
        return found

    def check(self) -> None:
        """Refuses keys that make no sense together."""
        optimizer = self.optimizer
        if self.steps is None and self.epochs is None:
            raise UserError("Set epochs or steps.")
        if self.model.name == PRETRAINED and not (self.pretrained or self.model.module):
            raise UserError(
                "model.name=pretrained needs pretrained=NAME. Or name a model to train."
            )
        if self.model.is_built_in:
            self.check_model(self.model.build(1))
        if self.batch_size % self.accumulation:
            raise UserError(
                f"accumulation={self.accumulation} must divide batch_size={self.batch_size}."
            )
        if self.loss != "auto" and self.loss_function is not None:
            raise UserError(f"loss={self.loss} and a loss_function are both set. Keep one.")
        if optimizer.l1 and optimizer.name == "muon":
            raise UserError("Muon does not support optimizer.l1. Use sgd or adamw.")
        if optimizer.l1 and optimizer.ema:
            raise UserError("optimizer.ema would average away the zeros of optimizer.l1. Keep one.")
        if optimizer.name == "muon" and self.model.is_linear:
            raise UserError(
                "Muon is for hidden layers. Use lbfgs, sgd or adamw for a linear model."
            )
        if optimizer.solves:
            self._check_convex()
        plain, idle = type(self)(model=ModelConfig(self.model.name)), self.unused_keys
        usual = {key: value for key, value, *_ in settings(plain)}
        for key, value, *_ in settings(self):
            if key in idle and value != usual[key]:
                log.detail(f"{key} has no effect {idle[key]}.")

    def check_model(self, model: Any) -> None:
        if self.loss == "next_pixel" and not isinstance(model, IGPT):
            raise UserError("loss=next_pixel needs an iGPT, such as model.name=igpt_micro.")
        if self.loss == "next_pixel" and self.freeze:
            raise UserError(
                "freeze trains only the head, but loss=next_pixel does not use the head. Unset "
                "one of them."
            )

    def _check_convex(self) -> None:
        cure = "or set optimizer.name to sgd or adamw"
        if not self.model.is_linear:
            raise UserError(f"lbfgs is for the linear model. Set model.name=linear, {cure}.")

        def changed(section: Section, *keys: str) -> list[str]:
            plain = type(section)()
            return [section.prefix + k for k in keys if getattr(section, k) != getattr(plain, k)]

        unmet = [f"augment.{key}" for key in self.augment.in_use]
        unmet += changed(self.optimizer, "weight_decay", "ema")
        unmet += changed(self, "pretrained")
        if self.best_by not in ("auto", "last"):
            unmet.append("best_by")
        if self.precision == "bfloat16":
            unmet.append("precision")
        if unmet:
            raise UserError(
                f"lbfgs minimises one deterministic objective, so it does not support {unmet[0]}. "
                f"Unset it, {cure}."
            )
