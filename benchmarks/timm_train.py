"""A whole timm run with AdamW: python -m benchmarks.timm_train DATA.npz MODEL_JSON RECIPE_JSON

The data comes decoded and split. It prints its scores as JSON, and saves nothing.
"""

import copy
import dataclasses
import json
import os
import sys
import time
from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image
from timm.data import Mixup, rand_augment_transform
from timm.optim import create_optimizer_v2
from timm.scheduler import CosineLRScheduler
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

from benchmarks import timm_models

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_MOST_VALIDATIONS = 50  # As ours.


@dataclasses.dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    warmup: float = 0.1
    beta2: float = 0.99
    label_smoothing: float = 0.1
    flip: bool = False
    crop: int = 0
    strong: bool = False  # RandAugment, Mixup and CutMix, as in DeiT.
    bfloat16: bool = False
    compiled: bool = False


class Augmented(Dataset):
    def __init__(self, images: np.ndarray, labels: np.ndarray) -> None:
        self.images, self.labels = images, labels
        settings = {"translate_const": int(0.45 * images.shape[1]), "interpolation": Image.BILINEAR}
        self.policy = rand_augment_transform("rand-m9-mstd0.5-inc1", settings)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[np.ndarray, int]:
        return np.array(self.policy(Image.fromarray(self.images[row]))), self.labels[row]


def batches(recipe: Recipe, images: np.ndarray, labels: np.ndarray) -> Iterator[list[torch.Tensor]]:
    """Of 8-bit NHWC images, on the device and without end."""
    size, count = recipe.batch_size, len(labels)
    if recipe.strong:
        workers = {"num_workers": max(1, len(os.sched_getaffinity(0)) - 1), "prefetch_factor": 4}
        order = torch.utils.data.RandomSampler(range(count), num_samples=count * recipe.epochs)
        data = Augmented(images, labels)
        for batch in DataLoader(data, size, sampler=order, pin_memory=DEVICE == "cuda", **workers):
            yield [part.to(DEVICE, non_blocking=True) for part in batch]
    x, y = (torch.tensor(part, device=DEVICE) for part in (images, labels))
    while True:
        for rows in torch.randperm(count, device=DEVICE)[: count // size * size].split(size):
            yield [x[rows], y[rows]]


def moved(recipe: Recipe, x: torch.Tensor) -> torch.Tensor:
    """Flips and crops, for a whole batch at once."""
    count, side, crop = len(x), x.shape[1], recipe.crop
    if recipe.flip:
        x = torch.where(torch.rand(count, 1, 1, 1, device=DEVICE) < 0.5, x.flip(2), x)
    if crop:
        corners = torch.randint(2 * crop + 1, (2, count, 1), device=DEVICE)
        rows, columns = corners + torch.arange(side, device=DEVICE)
        each = torch.arange(count, device=DEVICE)[:, None, None]
        x = functional.pad(x, (0, 0, *[crop] * 4))[each, rows[:, :, None], columns[:, None]]
    return x


def train(data: dict[str, np.ndarray], keys: dict, recipe: Recipe) -> dict[str, float]:
    images, classes = data["x_train"], int(data["y_train"].max()) + 1
    few = torch.tensor(images[:: len(images) // 5000 + 1], device=DEVICE).float()
    std, mean = torch.std_mean(few, dim=(0, 1, 2))
    model = timm_models.create(keys, images.shape[1:], classes).to(DEVICE)
    fast = torch.compile(model, mode="reduce-overhead") if recipe.compiled else model
    rates = {"lr": recipe.learning_rate, "betas": (0.9, recipe.beta2), "fused": True}
    optimizer = create_optimizer_v2(model, "adamw", weight_decay=recipe.weight_decay, **rates)
    epoch = len(images) // recipe.batch_size
    steps, between = recipe.epochs * epoch, epoch * -(-recipe.epochs // _MOST_VALIDATIONS)
    warm = int(recipe.warmup * steps)
    schedule = CosineLRScheduler(
        optimizer, steps - warm, warmup_t=warm, warmup_prefix=True, t_in_epochs=False
    )
    mix = Mixup(0.8, 1.0, label_smoothing=0, num_classes=classes) if recipe.strong else None
    autocast = torch.autocast(DEVICE, torch.bfloat16, recipe.bfloat16)

    def normalized(x: torch.Tensor) -> torch.Tensor:
        return ((x - mean) / std).permute(0, 3, 1, 2)

    @torch.no_grad()
    @autocast
    def accuracy(split: str) -> float:
        x, y = (torch.tensor(data[f"{part}_{split}"], device=DEVICE) for part in "xy")
        found = [model.eval()(normalized(part)).argmax(1) for part in x.split(recipe.batch_size)]
        model.train()
        return (torch.cat(found) == y).double().mean().item()

    best, weights, feed = 0.0, {}, batches(recipe, images, data["y_train"])
    for step, (x, y) in zip(range(1, steps + 1), feed, strict=False):
        if step == 4:  # By now all is compiled.
            began = time.perf_counter()
        x = normalized(moved(recipe, x))
        x, y = mix(x, y) if mix else (x, y)
        schedule.step_update(step)
        with autocast:
            loss = functional.cross_entropy(fast(x), y, label_smoothing=recipe.label_smoothing)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if (step % between == 0 or step == steps) and (score := accuracy("validation")) > best:
            best, weights = score, copy.deepcopy(model.state_dict())
    seconds = time.perf_counter() - began
    model.load_state_dict(weights)
    return {"validation": best, "test": accuracy("test"), "training_seconds": seconds}


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_flush_denormal(True)  # Otherwise Adam's moments slow a CPU down as they decay.
    file, keys, recipe = sys.argv[1], *map(json.loads, sys.argv[2:])
    print(json.dumps(train(dict(np.load(file)), keys, Recipe(**recipe))))
