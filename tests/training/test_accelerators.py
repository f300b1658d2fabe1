"""What would run on a GPU or TPU, as far as a CPU can show it."""

import re

import jax
import numpy as np
import pytest
from jax._src.cudnn import fused_attention_stablehlo as cudnn

from research.base import devices
from research.models.layers import fused
from tests.helpers import SMALL_MODELS, run_python, slow_but, write_blobs
from tests.training.test_train_step import SGD, flat, on, set_up, states

pytestmark = pytest.mark.usefixtures("hasty")
SMALL = SMALL_MODELS | {
    "mlp": {"hidden": 2048},
    "vit_micro": {"depth": 2, "patch_size": 2, "stochastic_depth": 0.1},
    "tnt_micro": {"depth": 1, "width": 192},
}


def arguments_of(trainer):
    return trainer._hyperparams, next(trainer._loader.iterate(trainer._sampler, 0, 1))


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
@pytest.mark.parametrize("name", slow_but(SMALL, "vit_micro", "resnet_micro"))
def test_a_step_lowers_by_the_accelerators_path(name, platform, monkeypatch):
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    monkeypatch.setattr(devices, "has_fast_bfloat16", lambda: True)
    monkeypatch.setattr(devices, "gpu_generation", lambda: 8 * (platform == "cuda"))
    monkeypatch.setattr(fused, "is_sound", lambda *_: True)
    monkeypatch.setattr(cudnn, "check_cudnn_version", lambda: 91000)
    monkeypatch.setattr(cudnn, "check_compute_capability", lambda _: True)
    write_blobs(count=16, shape=(16, 16, 3))
    keys = {f"model__{key}": value for key, value in SMALL[name].items()}
    setup = set_up(model__name=name, precision="auto" if name == "mlp" else "bfloat16", **keys)
    trainer, check = setup.trainer(), jax.export.DisabledSafetyCheck.custom_call
    calls = [check(f"__cudnn$fmhaSoftmax{end}") for end in ("", "Backward")]
    exported = jax.export.export(
        trainer._programs.train_steps, platforms=[platform], disabled_checks=calls
    )(jax.eval_shape(trainer.init_state), *arguments_of(trainer))
    text = exported.mlir_module()
    assert (exported.nr_devices, setup.plan.parallel.num_microbatches) == (2, 1)
    assert not setup.plan.parallel.unrolled
    assert re.search(r"stablehlo\.(dot_general|convolution).*xbf16>", text)
    assert ("fmhaSoftmaxBackward" in text) == ((name, platform) == ("vit_micro", "cuda"))
    if name == "resnet_micro":  # On a CPU, the shortcut would be a matrix product.
        assert re.search(r"stablehlo\.convolution.*tensor<1x1x16x32xbf16>", text)


def test_sharded_parameters_give_the_same_steps_in_less_memory():
    write_blobs(count=16, shape=(8, 8, 3))
    keys = {"model__hidden": (512, 512), "model__dropout": 0.1, "accumulation": 2}
    keys |= SGD | {"optimizer__learning_rate": 0.01, "optimizer__momentum": 0.9}
    setup, found, sizes = set_up(**keys, shard_parameters=True), [], []
    for chosen in (on(setup, 1, 2), setup):
        trainer = chosen.trainer()
        state = trainer.to_devices(trainer.init_state())
        program = trainer._programs.train_steps.lower(state, *arguments_of(trainer)).compile()
        memory = program.memory_analysis()
        sizes.append((memory.argument_size_in_bytes, memory.temp_size_in_bytes))
        found.append(states(chosen, 3)[1])
    np.testing.assert_allclose(flat(found[1].params), flat(found[0].params), atol=1e-6)
    assert sizes[1][0] < 0.55 * sizes[0][0]
    assert sum(sizes[1]) < 0.9 * sum(sizes[0])


@pytest.mark.slow
def test_a_transformers_memory_falls_with_each_doubling_of_the_devices():
    write_blobs(count=16, shape=(16, 16, 3))
    code = (
        "from tests.training.test_accelerators import *\n"
        "keys = {'model__name': 'vit_small', 'model__depth': 4, 'shard_parameters': True}\n"
        "trainer = set_up(**keys, batch_size=8).trainer()\n"
        "given = trainer.to_devices(trainer.init_state()), *arguments_of(trainer)\n"
        "memory = trainer._programs.train_steps.lower(*given).compile().memory_analysis()\n"
        "print(memory.argument_size_in_bytes + memory.temp_size_in_bytes)"
    )
    sizes = [int(run_python("-c", code, JAX_NUM_CPU_DEVICES=n).stdout) for n in "1248"]
    assert all(np.diff(sizes) < 0)
    assert sizes[-1] < sizes[0] / 2
