"""A linear probe on each layer of an iGPT. The best on validation data becomes its head."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Array

from research.base import log
from research.base.devices import fetch
from research.base.progress import progress
from research.data.normalization import Normalization
from research.data.split import Split
from research.data.stores import MemoryStore
from research.experiments.setup import Setup
from research.models.param_utils import Tree
from research.training.config import OptimizerConfig, TrainConfig
from research.training.convex import ConvexTrainer
from research.training.trainer import CONVERGED

_MOST_VALUES = 2**29  # Of features. Past these, evenly spaced examples stand for the split.
_SOLVER = TrainConfig(steps=2000, optimizer=OptimizerConfig("lbfgs", l2=1.0, tolerance=1e-4))
_IDENTITY = Normalization((0.0,), (1.0,), eight_bit=False)  # One program serves every layer.


def with_best_probe(
    setup: Setup, validation: Split, variables: Tree
) -> tuple[Tree, dict[str, Any]]:
    """The variables, and what result.json says of the probes."""
    runner, layers = setup.runner(), len(variables["probe"]["layer"])
    width = len(variables["params"]["head"]["kernel"])
    train = setup.train.subsample(_MOST_VALUES // (layers * width))
    known, unseen = (runner.map_split(_means, variables, part) for part in (train, validation))
    heads, scores = [], []
    with progress("Probing layers", layers) as advance:
        for layer in range(layers):
            head, converged = _fitted(setup, train, known[:, layer])
            heads.append(head)
            if not converged:
                log.detail(f"The probe after {layer} blocks stopped short of its optimum.")
            outputs = unseen[:, layer] @ head["kernel"] + head["bias"]
            scores.append(
                setup.objective.score(outputs, validation.labels).metrics | {"converged": converged}
            )
            advance(1)
    best = max(range(layers), key=lambda layer: setup.rank(scores[layer]))
    chosen = {"layer": np.eye(layers, dtype=np.float32)[best]}
    variables = variables | {"params": variables["params"] | {"head": heads[best]}, "probe": chosen}
    brief = [{k: v for k, v in own.items() if not isinstance(v, list)} for own in scores]
    return variables, {"layer": best, "examples": len(train), "by_layer": brief}


def _means(model: Any, variables: Tree, inputs: Array) -> Array:
    return model.apply(variables, inputs, method="layer_means")


def _fitted(setup: Setup, train: Split, features: np.ndarray) -> tuple[Tree, bool]:
    """It is penalised on standardised features, and returned for them as they are."""
    mean, std = features.mean(axis=0, dtype=float), features.std(axis=0, dtype=float)
    scaling = Normalization(tuple(mean), tuple(np.where(std > 1e-6, std, 1)), eight_bit=False)
    store = MemoryStore(scaling.on_host(features))
    split = dataclasses.replace(train, store=store, rows=np.arange(len(train)))
    zeros = np.zeros((len(mean), setup.summary.output[0]), np.float32)
    start = {"params": {"head": {"kernel": zeros, "bias": zeros[0]}}}
    solver = ConvexTrainer(
        _SOLVER, _IDENTITY, setup.objective, split, start, setup.plan.parallel.mesh
    )
    solved = solver.train(solver.to_devices(fetch(solver.init_state())), solver.steps)
    head = fetch(solver.variables(solved))["params"]["head"]
    return scaling.folded(head), int(solved.status) == CONVERGED
