"""A model in evaluation mode, on batches of one fixed size and always in float32."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array

from research.base import devices
from research.base.errors import UserError
from research.base.parallel import thread_map
from research.data.normalization import Normalization
from research.data.split import Split
from research.models.param_utils import Tree, mode

# An accelerator takes about this many times as many examples as a CPU, up to a limit.
_LARGER, _LARGEST = 64, 1024


class InferenceRunner:
    """One batch size gives one program, so an image gets the same answer in any company."""

    def __init__(self, model: nn.Module, normalization: Normalization, cpu_batch: int) -> None:
        self.model, self.normalization = model, normalization
        mesh = devices.local_mesh()
        if devices.on_cpu():  # Threads share the cores better than devices do.
            self.batch = cpu_batch
            self._weights = self._inputs = mesh.local_devices[0]
        else:
            self.batch = min(_LARGER * 2 ** int(np.log2(cpu_batch)), _LARGEST) * mesh.size
            self._weights, self._inputs = devices.replicated(mesh), devices.by_example(mesh)
        # Accelerators that share a program must be given their calls in the same order.
        self._in_order = contextlib.nullcontext() if devices.on_cpu() else threading.Lock()
        self._compiled = functools.cache(self._compile)

    def place(self, variables: Tree) -> Tree:
        """Where they will be used, to spare each call a copy."""
        return jax.device_put(variables, self._weights)

    def outputs(self, variables: Tree, batches: Iterable[np.ndarray]) -> np.ndarray:
        return self.map(_outputs, variables, batches)

    def outputs_for(self, variables: Tree, split: Split) -> np.ndarray:
        return self.map_split(_outputs, variables, split)

    def map_split(
        self, function: Callable[..., Array], variables: Tree, split: Split
    ) -> np.ndarray:
        """Each host reads and runs its own share."""
        return split.in_shares(lambda own: self.map(function, variables, own.batches(self.batch)))

    def features(self, variables: Tree, batches: Iterable[np.ndarray]) -> np.ndarray:
        if not hasattr(self.model, "encode"):
            raise UserError("This module has no features. Subclass research.models.Backbone.")
        return self.map(_features, variables, batches)

    def map(
        self, function: Callable[..., Array], variables: Tree, batches: Iterable[np.ndarray]
    ) -> np.ndarray:
        """`function(model, variables, inputs)` over batches of stored values, of any sizes."""
        compiled, variables = self._compiled(function), self.place(variables)

        def run(batch: np.ndarray) -> np.ndarray:
            staged = self.normalization.on_host(batch)
            if len(batch) < self.batch:
                staged = np.resize(staged, (self.batch, *batch.shape[1:]))
            inputs = jax.device_put(staged, self._inputs)
            with self._in_order:
                outputs = compiled(variables, inputs)
            return np.asarray(outputs)[: len(batch)]

        pieces = self._pieces(batches)
        first = run(next(pieces))  # Alone, so that only one thread compiles.
        return np.concatenate([first, *thread_map(run, pieces)])

    def _pieces(self, batches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for batch in batches:
            yield from np.split(batch, range(self.batch, len(batch), self.batch))

    def _compile(self, function: Callable[..., Array]) -> Callable[[Tree, Array], Array]:
        def program(variables: Tree, staged: Array) -> Array:
            with jax.default_matmul_precision("highest"):
                inputs = self.normalization.on_device(staged)
                return function(self.model, variables, inputs).astype("float32")

        return jax.jit(program, compiler_options=devices.compiler_options())


def _outputs(model: Any, variables: Tree, inputs: Array) -> Array:
    return model.apply(variables, inputs, **mode(model, False))


def _features(model: Any, variables: Tree, inputs: Array) -> Array:
    return model.apply(variables, inputs, stages=False, method="encode").pooled
