"""What the rest of the code assumes of any Linen module, ours or a user's."""

import inspect
import itertools
import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

Tree = Any
# Arrays of two or more axes that are added or scaled by, not multiplied with.
_NOT_WEIGHTS = re.compile(r"bias|scale|token|embed|posi|(^|_)(pos|cls)(_|$)", re.IGNORECASE)
# The numbered parts of a model that belong to the block after them.
_LEADS_INTO_A_BLOCK = re.compile(r"(inner|join|merge)\d+")


def mode(model: nn.Module, train: bool) -> dict[str, Any]:
    """The keyword that tells a module whether it is training, if it takes one."""
    keywords = inspect.signature(model.__call__).parameters
    known = {"train": train, "training": train, "is_training": train, "deterministic": not train}
    return {name: value for name, value in known.items() if name in keywords}


def dropout_by_example(keys: PRNGKeyArray) -> AbstractContextManager[None]:
    """With a key each, what an example drops does not depend on how a batch is split."""
    layers = itertools.count()

    def intercept(call: Callable[..., Array], args: Any, kwargs: Any, context: Any) -> Array:
        layer = context.module
        if not isinstance(layer, nn.Dropout) or layer.deterministic or not layer.rate:
            return call(*args, **kwargs)
        number = next(layers)

        def alone(x: Array, key: PRNGKeyArray) -> Array:
            return call(x[None], rng=jax.random.fold_in(key, number))[0]

        return jax.vmap(alone)(args[0], keys)

    return nn.intercept_methods(intercept)


def is_weight(name: str, shape: tuple[int, ...]) -> bool:
    """Whether decay and penalties apply: to kernels, not to biases, norms, tokens or positions."""
    return len(shape) >= 2 and not _NOT_WEIGHTS.search(name)


def layer_depths(modules: Iterable[str]) -> dict[str, int]:
    """How many levels follow each of a model's top modules, given in the order that they run.

    A numbered module is a level. So are unnumbered ones in a row, such as a norm and the head.
    """
    backwards = list(dict.fromkeys(modules))[::-1]
    depths = {backwards[0]: 0}
    for later, name in itertools.pairwise(backwards):
        joins = _LEADS_INTO_A_BLOCK.fullmatch(name) or not re.search(r"\d", name + later)
        depths[name] = depths[later] + (not joins)
    return depths


def weights_of(params: Tree) -> list[Any]:
    marked = zip(jax.tree.leaves(params), jax.tree.leaves(weight_mask(params)), strict=True)
    return [leaf for leaf, is_marked in marked if is_marked]


def to_bf16(params: Tree) -> Tree:
    """A backbone's parameters for bfloat16 products. Its head, norms and sums stay in float32."""
    weights = weight_mask(params, outside=("head",))
    return jax.tree.map(lambda p, w: p.astype(jnp.bfloat16) if w else p, params, weights)


def weight_mask(params: Tree, outside: tuple[str, ...] = ()) -> Tree:
    """True for each weight that is not within a module with one of the names in `outside`."""

    def marked(path: tuple[Any, ...], leaf: Any) -> bool:
        *modules, name = jax.tree_util.keystr(path, simple=True, separator="/").split("/")
        return is_weight(name, leaf.shape) and not {*modules} & {*outside}

    return jax.tree.map_with_path(marked, params)
