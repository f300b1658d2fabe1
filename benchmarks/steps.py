"""Training steps and inference beside timm's fastest mode: python -m benchmarks.steps"""

import os
import re
from collections.abc import Iterator

from absl import app, flags
from numpy._core._multiarray_umath import __cpu_features__

from benchmarks.harness import Contender, in_fresh_process, print_header, print_row, race, verdict
from research.base import devices
from research.base.config import as_dict
from research.experiments.catalog import shipped
from research.models.config import ModelConfig

ONLY = flags.DEFINE_string("only", "", "Run the cases whose titles match this pattern.")
TOGETHER = flags.DEFINE_integer("together", 1, "Compile this many cases at once, before timing.")

_TARGET = 1.25
_OURS, _TIMM = "benchmarks.steps_ours", "benchmarks.steps_timm"


def models(on_cpu: bool) -> Iterator[tuple[str, ModelConfig, int, int]]:
    """A title, the model, the image's side and the batch size."""
    small = ModelConfig("vit_tiny", patch_size=4, depth=6)
    yield "ViT of patch 4, width 192 and 6 blocks", small, 32, 128 if on_cpu else 512
    for family in ("vit", "tnt", "swin"):
        if on_cpu:
            side = 28 if family == "vit" else 32  # timm would drop the border that ours pads.
            yield f"`{family}_micro`", ModelConfig(f"{family}_micro"), side, 128
        else:
            yield f"`cifar10/{family}`", shipped(f"cifar10/{family}").model, 32, 512
    for name in ("vit_tiny" if on_cpu else "vit_small", "tnt_small", "swin_tiny"):
        yield f"`{name}`", ModelConfig(name), 224, 16 if on_cpu else 64


def timm_modes(on_cpu: bool, small: bool) -> list[str]:
    """Those that may be its fastest. bfloat16 needs hardware for it, and then wins unless small."""
    if not on_cpu:
        return ["bfloat16, compiled, CUDA graph"]
    precisions = ["float32"]
    if __cpu_features__.get("AVX512BF16"):
        precisions = precisions * small + ["bfloat16"]
    return [precision + how for precision in precisions for how in ("", ", compiled")]


def cases(on_cpu: bool, bfloat16: bool) -> Iterator[tuple[str, dict[str, Contender]]]:
    """Ours comes first."""
    for title, model, side, batch in models(on_cpu):
        modes = timm_modes(on_cpu, small := "micro" in title)
        sizes = side, batch, (8 if small else 1) if on_cpu else 20
        theirs = {m: Contender(_TIMM, "training", as_dict(model), *sizes, m) for m in modes}
        ours = Contender(_OURS, "training", model, *sizes)
        yield f"Training, {title}, {side} px", {"ours": ours, **theirs}
    for title, model, side, batch in models(on_cpu):
        modes = timm_modes(on_cpu, small := "micro" in title)
        count = batch * ((8 if small else 1) if on_cpu else 64)
        theirs = {
            f"{m}, batch {n}": Contender(_TIMM, "inference", as_dict(model), side, n, count // n, m)
            for m in modes
            for n in ((batch // 8, batch) if on_cpu else (2 * batch,))
        }
        ours = Contender(_OURS, "inference", model, side, count, bfloat16)
        yield f"Inference, {title}, {side} px", {"ours": ours, **theirs}


def main(_: list[str]) -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The contenders share a GPU.
    hardware = map(in_fresh_process, (devices.on_cpu, devices.has_fast_bfloat16))
    chosen = [case for case in cases(*hardware) if re.search(ONLY.value, case[0])]
    columns = ["Images a second", "Ours", "timm", "Its fastest mode", "Speed-up", "Target"]
    print_header(["jax", "torch", "timm"], columns)
    for start in range(0, len(chosen), TOGETHER.value):
        group = chosen[start : start + TOGETHER.value]
        for (title, _), rates in zip(group, race([case for _, case in group]), strict=True):
            ours, best = rates.pop("ours"), max(rates, key=rates.__getitem__)
            print_row(title, ours, rates[best], best, *verdict(ours / rates[best], _TARGET))


if __name__ == "__main__":
    app.run(main)
