"""The names of the models, and the `model` section of a config."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import flax.linen as nn

from research.base import log
from research.base.config import Keys, Section, check_count, keys_of, option
from research.base.errors import UserError, check_choice
from research.models.backbone import Backbone
from research.models.registry import MODELS

PRETRAINED = "pretrained"


@dataclasses.dataclass
class Tuning:
    """The keys that may differ from a checkpoint's, since its weights still fit."""

    dropout: float = option(0.0, "Inside each MLP, and on each branch.", ge=0, lt=1)
    stochastic_depth: float = option(
        0.0, "The chance that the last block's branch is dropped.", ge=0, lt=1
    )
    remat: bool = option(False, "Save memory by computing each block again for its gradient.")
    window: int | None = option(None, "For Swin: another window than the checkpoint's.", ge=1)


_NAMES = MODELS | {PRETRAINED: functools.partial(Tuning)}


@dataclasses.dataclass
class _OwnKeys:
    name: str = option("mlp", f"The family and size: {', '.join(_NAMES)}.", first=True)
    module: Callable | None = option(
        None, "In a config file: your own Flax module, or a function of `num_classes` to one."
    )


class ModelConfig(Section):
    """The name's family decides the other keys, and its size gives those that are not set."""

    prefix: ClassVar[str] = "model."
    name: str
    module: Callable | None

    def __init__(self, name: str = "mlp", module: Callable | None = None, **options: Any) -> None:
        vars(self).update(name="mlp", module=None)
        for key, value in {"name": name, "module": module, **options}.items():
            setattr(self, key, value)

    def __setattr__(self, key: str, value: Any) -> None:
        if key == "name":
            check_choice("model", value, list(_NAMES))
        super().__setattr__(key, value)
        if key == "name":  # A name takes the place of a user's module.
            vars(self)["module"] = None
        if key in ("name", "module"):
            for other, earlier in self.options.items():
                del vars(self)[other]
                if other in self._keys():
                    setattr(self, other, earlier)
                else:
                    log.detail(f"Left out model.{other}={earlier}, which this model does not have.")

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_"):
            raise AttributeError(key)
        return _NAMES[self.name].keywords.get(key, self._key(key)[0].default)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ModelConfig) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"ModelConfig({', '.join(f'{k}={getattr(self, k)!r}' for k in self._keys())})"

    def _keys(self) -> Keys:
        family = keys_of(_NAMES[self.name].func) if self.module is None else {}
        return keys_of(_OwnKeys) | {k: key for k, key in family.items() if "doc" in key[0].metadata}

    @property
    def options(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("name", "module")}

    @property
    def is_linear(self) -> bool:
        return self.module is None and self.name == "linear"

    @property
    def unused_keys(self) -> dict[str, str]:
        idle = self._built_in(1).unused_keys() if self.is_built_in else {}
        return {self.prefix + key: reason for key, reason in idle.items()}

    @property
    def is_built_in(self) -> bool:
        return self.module is None and self.name != PRETRAINED

    def _built_in(self, num_classes: int) -> Backbone:
        return MODELS[self.name](num_classes=num_classes, **self.options)

    def changed(self, options: Mapping[str, Any]) -> "ModelConfig":
        return ModelConfig(self.name, self.module, **{**self.options, **options})

    def build(self, num_classes: int) -> nn.Module:
        if self.module is None:
            model = self._built_in(num_classes)
            model.check()
            return model
        if isinstance(self.module, nn.Module):
            return self.module
        try:
            module = self.module(num_classes=num_classes)
        except TypeError as error:
            raise UserError(f"model.module must take `num_classes`: {error}.") from None
        if not isinstance(module, nn.Module):
            raise UserError(f"model.module gave a {type(module).__name__}, not a Linen module.")
        return module


def create(name: str, num_classes: int, **options: Any) -> nn.Module:
    """Builds a model by its name.

    Args:
        name: A key of `MODELS`, such as "vit_small".
        num_classes: The number of outputs.
        **options: Values for the model's `model.*` keys, such as `depth=6`.

    Returns:
        A Flax Linen module. It maps float images of shape (batch, height, width, channels) to
        logits of shape (batch, num_classes).
    """
    check_choice("model", name, list(MODELS))
    return ModelConfig(name, **options).build(check_count("num_classes", num_classes))
