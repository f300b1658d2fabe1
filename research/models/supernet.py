"""One set of weights for every `Subnet` of a space (Chen et al., AutoFormer, 2021).

A subnet uses the leading slice of each array. The supernet runs it as the widest and deepest one,
with all else masked, so one compiled program serves them all. Each patch size has its own stem,
positions and class token (Su et al., ViTAS, 2022).

In training each step draws a subnet. Otherwise it is the one in the `choice` collection.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array

from research.base.config import option
from research.models.backbone import Backbone, Features
from research.models.layers.basic import Grid, to_f32
from research.models.layers.norms import LayerNorm
from research.models.layers.patches import PatchTokens
from research.models.param_utils import Tree
from research.models.space import Genome, Space
from research.models.subnet import Subnet
from research.models.summary import UNCOUNTED

# By layer: what its inputs and its outputs are, and how many of the second lie side by side.
_AXES = {
    "qkv": ("width", "attending", 3),
    "out": ("attending", "width", 1),
    "gate": ("width", "local", 2),
    "conv": (None, "local", 1),
    "project": ("local", "width", 1),
    "up": ("width", "hidden", 1),
    "down": ("hidden", "width", 1),
    "head": ("width", None, 1),
}


def _choices(values: tuple[float, ...], doc: str, least: float = 1) -> Any:
    return option(values, doc, ge=least, distinct=True)


class Supernet(Backbone):
    patch_sizes: tuple[int, ...] = _choices((5, 7), "The choices of a patch's side.")
    widths: tuple[int, ...] = _choices((48, 72, 96), "The choices of a token's channels.")
    depths: tuple[int, ...] = _choices((2, 3, 4), "The choices of how many blocks.")
    heads: tuple[int, ...] = _choices((2, 3, 4), "Each block's choices of heads.")
    local_heads: tuple[int, ...] = _choices((0, 1), "Its choices of how many convolve.", least=0)
    mlp_ratios: tuple[float, ...] = _choices((1.0, 2.0, 3.0), "Its choices of MLP.", least=0.01)
    head_width: int = option(24, "The channels of a head.", ge=1)

    @nn.nowrap
    def space(self) -> Space:
        lists = (sorted(getattr(self, name)) for name in Space._fields[:-1])
        return Space(*map(tuple, lists), self.head_width)  # type: ignore[arg-type, call-arg]

    @nn.compact
    def encode(self, images: Grid, train: bool = False, stages: bool = True) -> Features:
        space = self.space()
        genome = self.variable("choice", "genome", jnp.asarray, space.largest()).value
        if train:
            genome = jax.random.randint(self.make_rng("step"), genome.shape, 0, space.gene_sizes())
        if self.is_initializing():
            self._initialize(images)
        counts = space.counts(genome, jnp)
        params = flatten_dict(self.variables["params"])
        masked = unflatten_dict(
            {path: _masked(leaf, _kept(path, leaf.shape, counts)) for path, leaf in params.items()}
        )

        def with_patches(size: int) -> Array:
            with nn.intercept_methods(functools.partial(_narrow_norms, counts["width"][0])):
                given = (
                    {"params": _for_patches(masked, size)},
                    images,
                    False,
                    self.is_initializing(),
                )
                found: Any = self._whole(size).apply(*given, method="encode")
            return found.pooled

        branches = [functools.partial(with_patches, size) for size in space.patch_sizes]
        # The shape table then counts the costliest.
        return Features(
            branches[0]() if self.is_initializing() else jax.lax.switch(genome[0], branches)
        )

    @nn.nowrap
    def _initialize(self, images: Grid) -> None:
        def drawn(part: nn.Module) -> Tree:
            with jax.named_scope(UNCOUNTED):
                return part.init(self.make_rng("params"), images)["params"]

        for size in self.patch_sizes:
            own = PatchTokens(size, max(self.widths), parent=None)
            self.put_variable("params", f"patch{size}", drawn(own))
        for name, shared in drawn(self._whole(max(self.patch_sizes))).items():
            if name != "embedding":
                self.put_variable("params", name, shared)

    @nn.nowrap
    def _whole(self, patch_size: int) -> Subnet:
        """With room for the most heads of either kind."""
        local = max(self.local_heads)
        block = max(self.heads) - min(self.local_heads) + local, local, max(self.mlp_ratios)
        heads, local_heads, ratios = ((most,) * max(self.depths) for most in block)
        sizes: Any = {"heads": heads, "local_heads": local_heads, "mlp_ratio": ratios}
        sizes |= {"patch_size": patch_size, "width": max(self.widths)}
        return Subnet(0, **sizes, head_width=self.head_width, parent=None)

    @nn.nowrap
    def inherited(self, params: Tree, genome: Genome) -> Tree:
        """The parameters of the `Subnet` that has `space().keys(genome)`."""
        space, sliced = self.space(), {}
        own = _for_patches(params, space.patch_sizes[genome[0]])
        for path, leaf in flatten_dict(own).items():
            kept = _kept(path, leaf.shape, space.counts(genome))
            sliced[path] = np.asarray(leaf)[np.ix_(*kept)]
        return unflatten_dict({path: leaf for path, leaf in sliced.items() if leaf.size})

    @nn.nowrap
    def conflicts(self) -> Iterator[str]:
        if max(self.local_heads) >= min(self.heads):
            yield "Each block needs a head that attends. Lower model.local_heads."


def _for_patches(params: Tree, size: int) -> Tree:
    shared = {name: tree for name, tree in params.items() if not name.startswith("patch")}
    return shared | {"embedding": params[f"patch{size}"]}


def _kept(path: tuple[str, ...], shape: tuple[int, ...], counts: dict[str, Any]) -> list[Any]:
    """A mask for each axis of a parameter."""
    block = int(path[0].removeprefix("block")) if path[0].startswith("block") else 0
    inputs, outputs, parts = _AXES.get(path[-2], (None, "width", 1))
    masks = [np.ones(size, bool) for size in shape]
    if outputs:
        masks[-1] = np.arange(shape[-1]) % (shape[-1] // parts) < counts[outputs][block]
    if inputs and path[-1] == "kernel":
        masks[0] = np.arange(shape[0]) < counts[inputs][block]
    return masks


def _masked(leaf: Array, masks: list[Any]) -> Array:
    return jnp.where(masks[-1] & masks[0].reshape(-1, *[1] * (leaf.ndim - 1)), leaf, 0)


def _narrow_norms(
    width: Array, call: Callable[..., Array], args: Any, kwargs: Any, context: Any
) -> Array:
    """A norm's statistics are of the subnet's channels alone. The others hold zeros."""
    if not isinstance(norm := context.module, LayerNorm):
        return call(*args, **kwargs)
    x, own = to_f32(args[0]), norm.variables["params"]
    centred = jnp.where(np.arange(x.shape[-1]) < width, x - x.sum(-1, keepdims=True) / width, 0)
    variance = jnp.square(centred).sum(-1, keepdims=True) / width
    return centred * jax.lax.rsqrt(variance + norm.epsilon) * own["scale"] + own["bias"]


SIZES = {"supernet": functools.partial(Supernet)}
