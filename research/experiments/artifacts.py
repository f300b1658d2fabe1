"""What the report of a training run draws, saved so that it needs no data or model."""

import functools
from typing import Any

import jax
import numpy as np

from research.experiments.setup import Setup
from research.models.backbone import Backbone
from research.models.completion import DRAWS, completions
from research.models.param_utils import Tree, weights_of
from research.models.rollout import attention_maps
from research.reports.pictures import thumbnails
from research.training.inference_runner import InferenceRunner
from research.training.metrics import calibration

_MISTAKES, _RANDOM, _TEMPLATES = 18, 8, 40
_FLOPS_TO_COMPLETE = 1e12  # Each pixel takes a pass, so a large model completes fewer images.


def artifacts(
    setup: Setup,
    runner: InferenceRunner,
    variables: Tree,
    predictions: np.ndarray,
    probabilities: np.ndarray | None,
) -> dict[str, Any]:
    test, params = setup.data.test, variables["params"]
    weights = weights_of(params)
    saved: dict[str, Any] = {
        "labels": test.labels,
        "predictions": predictions,
        "weights": [sum(w.size for w in weights), sum(np.count_nonzero(w == 0) for w in weights)],
    }
    if probabilities is None:
        badness, wrong = np.abs(predictions - test.labels), predictions != test.labels
    else:
        badness, wrong = probabilities.max(axis=1), predictions != test.labels
        saved |= {"confidences": badness, "calibration": calibration(badness, ~wrong)}
    order = np.argsort(-badness, kind="stable")
    shown = {"worst": order[wrong[order]][:_MISTAKES]}

    shape, model = test.store.shape, setup.model
    rows = np.random.default_rng(setup.data.config.seed).permutation(len(test))[:_RANDOM]
    if setup.config.model.is_linear and shape[2:] in ((1,), (3,)):
        saved["templates"] = params["head"]["kernel"].T[:_TEMPLATES].reshape(-1, *shape)
    if isinstance(model, Backbone) and (stride := model.rollout_stride()):
        shown["attended"] = rows
        saved["attention"] = runner.map(attention_maps, variables, [test.take(rows).load()])
        # Patches may reach past the image, into its padding.
        saved["attention_extent"] = np.multiply(saved["attention"].shape[1:], stride) / shape[:2]
    if setup.config.loss == "next_pixel":
        pixels = params["tokens"]["positions"][..., 0].size
        count = 1 + int(_FLOPS_TO_COMPLETE / (setup.summary.flops * DRAWS * pixels / 2))
        shown["completed"] = rows[:count]
        scaling, complete = setup.normalization, jax.jit(functools.partial(completions, model))
        inputs = scaling.on_device(scaling.on_host(test.take(rows[:count]).load()))
        drawn = np.asarray(complete(variables, inputs))  # The network would pad them to a batch.
        pictures = thumbnails(map(scaling.denormalize, drawn))
        saved["completions"] = pictures.reshape(*drawn.shape[:2], *pictures.shape[1:])
    for name, rows in shown.items():
        saved[name], saved[f"{name}_names"] = rows, test.names[rows].astype(str)
        saved[f"{name}_images"] = thumbnails(test.take(rows).images.batches(1))
    return saved
