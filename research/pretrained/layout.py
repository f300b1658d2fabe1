"""Filling one of our models from another library's tensors, by a table, with none left over."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from research.base import log
from research.base.errors import UserError, listing
from research.data.normalization import Normalization
from research.data.preprocessor import Preprocessor
from research.models.config import ModelConfig
from research.models.summary import summarize
from research.pretrained.files import Tensors
from research.pretrained.model import Head, Pretrained

_LEAVES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}


class Made(NamedTuple):
    """One of our arrays, as `make(shape, *tensors)`."""

    names: tuple[str, ...]
    make: Callable[..., np.ndarray]


Entry = str | tuple[str, ...] | Made
# From our layer to theirs, or to several whose outputs ours joins; or from one array to its making.
# Each # stands for a number. On their side, #+ and #- are one more and one less.
Table = Mapping[str, Entry]


class UnsupportedError(Exception):
    """The message says what the checkpoint has that we do not."""


@dataclasses.dataclass(frozen=True)
class Layout:
    """What a checkpoint's configuration says of it."""

    architecture: ModelConfig
    table: Table
    preprocessor: Preprocessor  # Of the size that its tables were made for.
    normalization: Normalization
    head: Head
    unused: str  # A pattern for the tensors that take no part in its outputs.
    antialias: bool = True
    side: int | None = None  # That its preprocessing resizes to, if that is another.

    def fill(self, name: str, tensors: Tensors) -> Pretrained:
        shapes = summarize(
            self.architecture.build(self.head.outputs), self.preprocessor.shape
        ).variables
        ours, used = {}, set[str]()
        faults: dict[str, list[str]] = {"missing": [], "unknown": [], "of the wrong shape": []}
        for path, like in flatten_dict(shapes, sep="/").items():
            names, make = _source(self.table, path.partition("/")[2])
            used.update(names)
            if missing := [one for one in names if one not in tensors]:
                faults["missing"] += missing
                continue
            try:
                value = make(
                    like.shape, *(tensors[one].astype(np.float32, copy=False) for one in names)
                )
            except (ValueError, IndexError):
                value = np.zeros(0)
            if value.shape != like.shape:
                faults["of the wrong shape"].append(f"{names[0]} {tensors[names[0]].shape}")
            ours[path] = np.ascontiguousarray(value, np.float32)
        others = sorted(tensors.keys() - used)
        faults["unknown"] = [one for one in others if not re.search(self.unused, one)]
        if found := [
            f"{what}: {listing([*dict.fromkeys(names)], 3)}"
            for what, names in faults.items()
            if names
        ]:
            raise UserError(
                f"The tensors of {name} do not match its config.json. Some are {'; '.join(found)}."
            )
        kinds = [*dict.fromkeys(re.findall(self.unused, " ".join(others)))]
        log.detail(
            f"Loaded {name}: {len(used):,} tensors, {sum(v.size for v in ours.values()):,} values."
            + f" Its outputs do not depend on {len(others):,} more ({listing(kinds)})."
            * bool(others)
        )
        variables = unflatten_dict(ours, sep="/")
        return Pretrained(
            name,
            self.architecture,
            variables,
            self.preprocessor,
            self.normalization,
            self.head,
            self.antialias,
        )


def whole(name: str) -> Made:
    """A tensor with the same values in the same order."""
    return Made((name,), lambda shape, tensor: tensor.reshape(shape))


def tokens(class_token: str, positions: str, leading: int = 1) -> Table:
    """For a table with rows for this many tokens before the patches'."""

    def class_position(shape: tuple[int, ...], table: np.ndarray) -> np.ndarray:
        return table[0, 0] if leading else np.zeros(shape)

    return {
        "tokens/class_token": whole(class_token),
        "tokens/class_position": Made((positions,), class_position),
        "tokens/positions": Made((positions,), lambda shape, t: t[0, leading:].reshape(shape)),
    }


def distillation_token(token: str, positions: str) -> Table:
    """DeiT's, as a register that has its position within it."""
    return {"tokens/register_tokens": Made((token, positions), lambda _, own, t: own[0] + t[0, 1])}


def two_heads(first: str, second: str) -> Table:
    """The mean of two heads on a token each is one head on both tokens."""
    weights, biases = ((f"{first}.{leaf}", f"{second}.{leaf}") for leaf in ("weight", "bias"))
    return {
        "head/kernel": Made(weights, lambda _, a, b: np.vstack([a.T, b.T]) / 2),
        "head/bias": Made(biases, lambda _, a, b: (a + b) / 2),
    }


def require(config: Mapping[str, Any], **values: Any) -> None:
    """Settings that we have one value of, which is also their default."""
    for key, value in values.items():
        if config.get(key, value) != value:
            raise UnsupportedError(f"{key}={config[key]}")


def eight_bit(mean: Any, std: Any, unit: float = 255) -> Normalization:
    """From statistics of values on which white is 255 over `unit`."""
    scaled = (
        unit * np.array(part, float) for part in np.broadcast_arrays(*np.atleast_1d(mean, std))
    )
    return Normalization(*(tuple(part.tolist()) for part in scaled), eight_bit=True)  # type: ignore[misc, arg-type]


def _source(table: Table, path: str) -> Made:
    key, numbers = re.sub(r"\d+", "#", path), [int(n) for n in re.findall(r"\d+", path)]
    if not isinstance(made := table.get(key), Made):
        layer, _, leaf = key.rpartition("/")
        theirs = table[layer]
        assert not isinstance(theirs, Made)
        layers = (theirs,) if isinstance(theirs, str) else theirs
        made = Made(tuple(f"{one}.{_LEAVES.get(leaf, leaf)}" for one in layers), _outputs_last)
    return made._replace(names=tuple(_numbered(name, numbers) for name in made.names))


def _numbered(name: str, numbers: list[int]) -> str:
    left = iter(numbers)
    return re.sub(r"#[+-]?", lambda m: str(next(left) + ("+" in m[0]) - ("-" in m[0])), name)


def _outputs_last(shape: tuple[int, ...], *tensors: np.ndarray) -> np.ndarray:
    """PyTorch has (outputs, inputs, rows, columns). Our patch embedding is a dense layer."""
    joined = np.concatenate(tensors)
    if joined.ndim != 4:
        return joined.T
    kernel = joined.transpose(2, 3, 1, 0)
    return kernel if len(shape) == 4 else kernel.reshape(-1, len(joined))
