"""timm's side of `benchmarks.steps`. Each function compiles, and returns the work to time."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch._inductor.config

from benchmarks import timm_models
from benchmarks.harness import Work


def training(model: dict[str, Any], side: int, batch: int, steps: int, mode: str) -> Work:
    """With fused AdamW, on one batch of floats that is already on the device."""
    network, device = _network(model, side, mode)
    optimizer = torch.optim.AdamW(network.parameters(), fused=True, capturable=device == "cuda")
    images = torch.randn(batch, side, side, 3, device=device).permute(0, 3, 1, 2)
    labels = torch.randint(10, (batch,), device=device)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, "bfloat16" in mode, cache_enabled=False):
            loss = torch.nn.functional.cross_entropy(network(images), labels)
        loss.backward()
        optimizer.step()

    return _repeated(step, steps, batch, mode)


def inference(model: dict[str, Any], side: int, batch: int, steps: int, mode: str) -> Work:
    """Likewise. In bfloat16 the whole model is converted, which is faster than autocast."""
    torch._inductor.config.freezing = True  # The compiler may then fold and pack the weights.
    network, device = _network(model, side, mode)
    dtype = torch.bfloat16 if "bfloat16" in mode else torch.float32
    network = network.eval().to(dtype)
    images = torch.randn(batch, side, side, 3, device=device, dtype=dtype).permute(0, 3, 1, 2)
    return _repeated(torch.no_grad()(lambda: network(images)), steps, batch, mode)


def _network(model: dict[str, Any], side: int, mode: str) -> tuple[Any, str]:
    device = "cuda" if "CUDA" in mode else "cpu"
    torch.backends.cudnn.benchmark = True
    torch.set_flush_denormal(True)
    network = timm_models.create(model, (side, side, 3), 10).to(device)
    return torch.compile(network) if "compiled" in mode else network, device


def _repeated(step: Callable[[], Any], steps: int, batch: int, mode: str) -> Work:
    on_gpu = "CUDA" in mode
    step()
    if on_gpu:
        torch.cuda.empty_cache()
    fastest = functools.cache(lambda: timm_models.as_cuda_graph(step) if on_gpu else step)

    def work() -> int:
        for _ in range(steps):
            fastest()()
        if on_gpu:
            torch.cuda.synchronize()
        return steps * batch

    return work
