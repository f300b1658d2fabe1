"""The shape check: each layer's weights, output and work, found without allocating the model."""

import collections
import dataclasses
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict
from jax.extend.core import Jaxpr, jaxprs_in_params

from research.base.errors import UserError
from research.models.param_utils import Tree, mode

_BATCH = 2  # A batch of one would hide mistakes, since it broadcasts.
UNCOUNTED = "uncounted"  # A named scope for work that only initialisation does.

Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Layer:
    name: str
    weights: dict[str, Shape]
    output: Shape | None
    flops: int  # Multiply-adds of products and convolutions for one example, as papers count.

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.weights.values()))


@dataclasses.dataclass(frozen=True)
class ModelSummary:
    layers: list[Layer]
    variables: Tree  # Shapes and types, without values.
    output: Shape  # For one example.
    convolves: bool  # With XLA's own convolution, on a CPU.
    python_modules: frozenset[str]  # That define its layers, or their base classes.

    @property
    def parameters(self) -> int:
        return sum(layer.parameters for layer in self.layers)

    @property
    def flops(self) -> int:
        return sum(layer.flops for layer in self.layers)

    def table(self) -> str:
        rows = [("Layer", "Weights", "Output", "Parameters", "FLOPs")]
        for layer, like in self._condensed():
            weights = ", ".join(f"{name} {shape}" for name, shape in layer.weights.items())
            output = "" if layer.output is None else str(layer.output)
            counts = f"{layer.parameters:,}", f"{layer.flops:,}"
            rows.append((layer.name, f"as in {like}" if like else weights, output, *counts))
        rows.append(("Total", "", str(self.output), f"{self.parameters:,}", f"{self.flops:,}"))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        line = "{:{}}  {:{}}  {:{}}  {:>{}}  {:>{}}"
        return "\n".join(
            line.format(*(part for pair in zip(row, widths, strict=True) for part in pair))
            for row in rows
        )

    def _condensed(self) -> Iterator[tuple[Layer, str | None]]:
        """A top module with the layers of an earlier one is one row, which names that one."""
        modules, firsts = collections.defaultdict(list), dict[str, str]()
        for layer in self.layers:
            modules[layer.name.partition("/")[0]].append(layer)
        for name, layers in modules.items():
            inside = [(x.name.removeprefix(name), x.weights, x.output, x.flops) for x in layers]
            if (first := firsts.setdefault(str(inside), name)) == name or len(layers) == 1:
                yield from ((layer, None) for layer in layers)
            else:
                weights = {f"{x.name}/{k}": shape for x in layers for k, shape in x.weights.items()}
                yield Layer(name, weights, None, sum(x.flops for x in layers)), first


class _LayerError(UserError):
    pass


def summarize(model: nn.Module, example: Shape) -> ModelSummary:
    """Traces the model on examples of this shape. A mismatch raises `UserError`."""
    paths: list[tuple[str, ...]] = []
    outputs: dict[tuple[str, ...], Shape | None] = {}
    kinds: set[type] = {type(model)}

    def watch(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        path = context.module.path if context.module.scope else ()
        paths.append(path)
        kinds.add(type(context.module))
        try:
            with jax.named_scope(f"layer#{len(paths) - 1}"):
                result = method(*args, **kwargs)
        except _LayerError:
            raise
        except Exception as error:
            name = f"Layer {'/'.join(path)}" if path else type(model).__name__
            shapes = " and ".join(str(a.shape) for a in args if isinstance(a, jax.Array))
            reason = str(error).split("\n")[0].split(" (https:")[0].rstrip(".")
            raise _LayerError(f"{name} fails on a batch of shape {shapes}: {reason}.") from None
        outputs[path] = _without_batch(result)
        return result

    def initialise(images: jax.Array) -> Any:
        with nn.intercept_methods(watch):
            return model.init_with_output(jax.random.key(0), images, **mode(model, False))

    images = jax.ShapeDtypeStruct((_BATCH, *example), jnp.float32)
    program, (result, variables) = jax.make_jaxpr(initialise, return_shape=True)(images)
    if getattr(result, "shape", ())[:1] != (_BATCH,):
        found = jax.tree.map(lambda leaf: leaf.shape, result)
        raise UserError(f"The model must give a row for each example, but {_BATCH} gave {found}.")

    flops: collections.Counter[tuple[str, ...]] = collections.Counter()
    for call, count in _products(program.jaxpr, 0):
        flops[paths[call]] += count // _BATCH
    weights = collections.defaultdict[tuple[str, ...], dict[str, Shape]](dict)
    for (*module, name), leaf in flatten_dict(variables.get("params", {})).items():
        weights[tuple(module)][name] = jax.tree.leaves(leaf)[0].shape
    layers = [
        Layer("/".join(path) or type(model).__name__, weights[path], outputs.get(path), flops[path])
        for path in dict.fromkeys([*outputs, *weights])
        if weights[path] or flops[path]
    ]
    modules = frozenset(base.__module__ for kind in kinds for base in kind.__mro__)
    return ModelSummary(layers, variables, result.shape[1:], _convolves(program.jaxpr), modules)


def _without_batch(result: Any) -> Shape | None:
    if not isinstance(result, jax.Array):
        return None
    return result.shape[1:] if result.shape[:1] == (_BATCH,) else result.shape


def _products(program: Jaxpr, call: int) -> Iterator[tuple[int, int]]:
    """For each product: the layer call that it is in, and its multiply-adds."""
    for equation in program.eqns:
        if UNCOUNTED in (stack := str(equation.source_info.name_stack)):
            continue
        scopes = re.findall(r"layer#(\d+)", stack)
        inner, settings = int(scopes[-1]) if scopes else call, equation.params
        if equation.primitive.name in ("dot_general", "conv_general_dilated"):
            left, right, out = (v.aval.shape for v in (*equation.invars, *equation.outvars))  # type: ignore[attr-defined]
            axes = settings["dimension_numbers"]
            if equation.primitive.name == "dot_general":
                summed = [left[axis] for axis in axes[0][0]]
            else:
                summed = [right[axis] for axis in axes.rhs_spec[1:]]
            yield inner, math.prod(out) * math.prod(summed)
        parts = list(jaxprs_in_params(settings))
        for part in parts[-1:] if equation.primitive.name == "cond" else parts:  # One branch runs.
            for owner, count in _products(part, inner):
                yield owner, count * (settings.get("length") or 1)


def _convolves(program: Jaxpr) -> bool:
    """Our own layers choose by platform, and leave XLA's convolution to accelerators."""
    return any(
        equation.primitive.name == "conv_general_dilated"
        or any(map(_convolves, jaxprs_in_params(equation.params)))
        for equation in program.eqns
        if not equation.params.get("branches_platforms")
    )
