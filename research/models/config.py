"""The names of the models, and the `model` section of a config."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import flax.linen as nn

from research.base.config import Keys, Section, keys_of, option
from research.base.errors import UserError, check_choice
from research.base.progress import remark
from research.models import mlp, swin, tnt, vit

MODELS: dict[str, Any] = {**mlp.SIZES, **vit.SIZES, **tnt.SIZES, **swin.SIZES}


@dataclasses.dataclass
class _OwnKeys:
    name: str = option("mlp", f"The family and size: {', '.join(MODELS)}.", first=True)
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
            check_choice("model", value, list(MODELS))
        super().__setattr__(key, value)
        if key == "name":  # A name takes the place of a user's module.
            vars(self)["module"] = None
        if key in ("name", "module"):
            for other, earlier in self.options.items():
                del vars(self)[other]
                if other in self._keys():
                    setattr(self, other, earlier)
                else:
                    remark(f"Left out model.{other}={earlier}, which this model does not have.")

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_"):
            raise AttributeError(key)
        return MODELS[self.name].keywords.get(key, self._key(key)[0].default)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ModelConfig) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"ModelConfig({', '.join(f'{k}={getattr(self, k)!r}' for k in self._keys())})"

    def _keys(self) -> Keys:
        family = keys_of(MODELS[self.name].func) if self.module is None else {}
        return keys_of(_OwnKeys) | {k: key for k, key in family.items() if "doc" in key[0].metadata}

    @property
    def options(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("name", "module")}

    @property
    def is_linear(self) -> bool:
        return self.module is None and self.name == "linear"

    def build(self, num_classes: int) -> nn.Module:
        if self.module is None:
            return MODELS[self.name](num_classes=num_classes, **self.options)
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
    """A Flax Linen module: NHWC floats in, logits out. `options` are the `model.*` keys."""
    if isinstance(num_classes, bool) or not hasattr(num_classes, "__index__") or num_classes < 1:
        raise UserError(f"num_classes must be a whole number from 1 up, not {num_classes!r}.")
    return ModelConfig(name, **options).build(int(num_classes))
