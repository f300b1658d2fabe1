"""What the rest of the code assumes of any Linen module, ours or a user's."""

import inspect
import re
from typing import Any

import flax.linen as nn
import jax

Tree = Any
# Arrays of two or more axes that are added or scaled by, not multiplied with.
_NOT_WEIGHTS = re.compile(r"bias|scale|token|embed|posi|(^|_)(pos|cls)(_|$)", re.IGNORECASE)


def mode(model: nn.Module, train: bool) -> dict[str, Any]:
    """The keyword that tells a module whether it is training, if it takes one."""
    keywords = inspect.signature(model.__call__).parameters
    known = {"train": train, "training": train, "is_training": train, "deterministic": not train}
    return {name: value for name, value in known.items() if name in keywords}


def is_weight(name: str, shape: tuple[int, ...]) -> bool:
    """Whether decay and penalties apply: to kernels, not to biases, norms, tokens or positions."""
    return len(shape) >= 2 and not _NOT_WEIGHTS.search(name)


def weights_of(params: Tree) -> list[Any]:
    marked = zip(jax.tree.leaves(params), jax.tree.leaves(weight_mask(params)), strict=True)
    return [leaf for leaf, is_marked in marked if is_marked]


def weight_mask(params: Tree, outside: tuple[str, ...] = ()) -> Tree:
    """True for each weight that is not within a module with one of the names in `outside`."""

    def marked(path: tuple[Any, ...], leaf: Any) -> bool:
        *modules, name = jax.tree_util.keystr(path, simple=True, separator="/").split("/")
        return is_weight(name, leaf.shape) and not {*modules} & {*outside}

    return jax.tree.map_with_path(marked, params)
