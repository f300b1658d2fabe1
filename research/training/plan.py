"""How a model is best run on this hardware: its devices, microbatches and precision."""

import math
from typing import NamedTuple

from jax.sharding import Mesh

from research.base import devices
from research.base.errors import UserError
from research.base.parallel import core_count
from research.models.summary import ModelSummary
from research.training.config import TrainConfig
from research.training.data_parallel import DataParallel

# On a CPU, a part should stay in cache, yet use each weight often enough to repay loading it.
_USES_OF_A_WEIGHT = 256
_MOST_CPU_DEVICES = 4
# Multiply-adds for an example, below which converting to bfloat16 costs what it saves.
_FLOPS_FOR_BFLOAT16 = 1e6
# Runs are stacked until a step has this many multiply-adds, past which it fills the hardware.
_STACKED_FLOPS = {True: 4e6, False: 2e10}  # By whether it is on a CPU.
_FLOPS_TO_UPDATE, _MOST_STACKED = 16, 16


class Plan(NamedTuple):
    parallel: DataParallel
    bfloat16: bool = False
    small: bool = False  # Whether it is a small model on a CPU.

    @property
    def precision(self) -> str:
        return "bfloat16" if self.bfloat16 else "float32"


def cache_sized(summary: ModelSummary) -> int:
    """How many examples a CPU should take at once."""
    uses = max(1, summary.flops / max(1, summary.parameters))
    return math.ceil(_USES_OF_A_WEIGHT / uses)


def evaluation_batch(summary: ModelSummary) -> int:
    """On a CPU. It is larger than a training part, since nothing is kept for a gradient."""
    return 2 * cache_sized(summary)


def stack_size(config: TrainConfig, summary: ModelSummary, parallel: DataParallel) -> int:
    """How many runs of a study are best trained as one, through vmap."""
    if config.optimizer.solves or parallel.mesh.size > 1 or parallel.unrolled:
        return 1
    work = max(summary.flops * config.batch_size, summary.parameters * _FLOPS_TO_UPDATE)
    return int(min(max(_STACKED_FLOPS[devices.on_cpu()] // work, 1), _MOST_STACKED))


def _start_devices(examples: int, summary: ModelSummary) -> Mesh:
    """For batches of this size. It must come before JAX's first computation to have its effect."""
    devices.prepare_for_models()
    worthwhile = min(core_count(), _MOST_CPU_DEVICES, max(1, examples // cache_sized(summary)))
    devices.divide_cpu(max(n for n in range(1, worthwhile + 1) if examples % n == 0))
    return devices.make_mesh()


def make_plan(config: TrainConfig, summary: ModelSummary) -> Plan:
    # A user's module may mix a batch's examples, as BatchNorm does, so only they may split it.
    independent = config.model.module is None and "batch_stats" not in summary.variables
    if config.optimizer.solves:  # It pads the data to suit any mesh.
        mesh = _start_devices(_MOST_CPU_DEVICES * cache_sized(summary), summary)
        return Plan(DataParallel(mesh, num_microbatches=1, independent=True))
    normalises_by_batch = "batch_stats" in summary.variables and not config.freeze
    if normalises_by_batch and config.accumulation > 1 and not config.ghost_batch_norm:
        raise UserError(
            f"This model has BatchNorm, so accumulation={config.accumulation} would change its "
            "gradient. Save memory with model.remat, more devices or a lower batch_size; or set "
            "ghost_batch_norm=true to normalise each microbatch separately."
        )
    part = config.batch_size // config.accumulation
    mesh = _start_devices(part if independent else 1, summary)
    if part % mesh.size:
        multiple = mesh.size * config.accumulation
        raise UserError(
            f"batch_size={config.batch_size} cannot be divided among {mesh.size} devices with "
            f"accumulation={config.accumulation}. Make it a multiple of {multiple}."
        )
    num_microbatches = config.accumulation
    if independent and devices.on_cpu() and not config.shard_parameters:
        share = part // mesh.size
        most = max(1, round(share / cache_sized(summary)))
        num_microbatches *= max(n for n in range(1, most + 1) if share % n == 0)
    unrolled = devices.on_cpu() and summary.convolves
    gains = devices.has_fast_bfloat16() and summary.flops >= _FLOPS_FOR_BFLOAT16
    bfloat16 = gains if config.precision == "auto" else config.precision == "bfloat16"
    return Plan(
        DataParallel(
            mesh, num_microbatches, independent, unrolled, config.shard_parameters and mesh.size > 1
        ),
        bfloat16,
        devices.on_cpu() and summary.parameters < 2e7,
    )
