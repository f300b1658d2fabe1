"""Interruptions, in real processes."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from research.runs import checkpoints
from tests.helpers import ROOT, trained, write_blobs

RECIPE = """
from research.experiments.configs import TrainExperiment

def get_config():
    config = TrainExperiment(steps=400, batch_size=16, checkpoint_every=100, eval_every=30)
    config.model.name = "vit_micro"
    config.model.width, config.model.depth, config.model.patch_size = 12, 2, 2
    config.model.dropout = config.model.stochastic_depth = 0.1
    config.optimizer.ema = 0.9
    config.augment.crop, config.augment.flip, config.augment.mixup = 1, True, 0.2
    return config
"""


class Job:
    def __init__(self, home):
        self.home = home
        write_blobs(home / "blobs.npz", count=100, shape=(12, 12, 3))
        (home / "recipe.py").write_text(RECIPE)
        self.finish(home / "whole")

    def start(self, workdir, **options):
        flags = [f"--config={self.home}/recipe.py", f"--config.data.source={self.home}/blobs.npz"]
        command = [sys.executable, "-m", "research.main", *flags, f"--workdir={workdir}"]
        environment = os.environ | {
            "PYTHONPATH": str(ROOT),
            "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
            "RESEARCH_CACHE": str(self.home / "cache"),
        }
        return subprocess.Popen(
            command,
            env=environment,
            text=True,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            **options,
        )

    def finish(self, workdir):
        process = self.start(workdir)
        messages = process.communicate()[1]
        assert process.returncode == 0, messages
        return messages

    def interrupt(self, workdir, number, after_step):
        process, log = self.start(workdir), Path(workdir, "metrics.jsonl")
        while not (log.exists() and f'"step": {after_step},' in log.read_text()):
            assert process.poll() is None, process.communicate()[1]
            time.sleep(0.005)
        process.send_signal(number)
        return process.communicate()[1], process.returncode

    def assert_same(self, workdir):
        whole, resumed = self.home / "whole", Path(workdir)
        for name in ("metrics.jsonl", "predictions.csv", "result.json"):
            assert (resumed / name).read_bytes() == (whole / name).read_bytes()
        states = (checkpoints.read(path / "checkpoints/400")[0] for path in (whole, resumed))
        jax.tree.map(np.testing.assert_array_equal, *states)
        events = EventAccumulator(str(resumed / "tensorboard")).Reload()
        assert [event.step for event in events.Scalars("train/loss")] == list(range(40, 401, 40))


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return Job(tmp_path_factory.mktemp("job"))


def test_a_run_ends_bit_identical_after_ctrl_c_sigterm_and_kill(job):
    for number, step in ((signal.SIGINT, 30), (signal.SIGTERM, 120)):
        messages, status = job.interrupt("run", number, step)
        assert status == 128 + number
        assert "The same command continues" in messages.splitlines()[-1]
    messages, status = job.interrupt("run", signal.SIGKILL, 240)
    assert "Resuming from step 1" in messages
    assert not Path("run/result.json").exists()
    assert "Resuming from step" in job.finish("run")
    job.assert_same("run")
    assert "already finished" in job.finish("run")


def test_a_checkpoint_that_is_cut_short_is_passed_over(job):
    shutil.copytree(job.home / "whole", "run")
    Path("run/result.json").unlink()
    for path in Path("run/checkpoints/400").rglob("d/*"):  # Orbax never reads some of them.
        os.truncate(path, os.path.getsize(path) // 2)
    messages = job.finish("run")
    assert "step 400 is cut short" in messages
    assert "Resuming from step 300" in messages
    job.assert_same("run")


@pytest.mark.slow
def test_a_run_continues_once_a_full_disk_has_room(job):
    job.interrupt("run", signal.SIGTERM, 30)
    process = job.start(
        "run", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
    )
    messages = process.communicate()[1]
    assert process.returncode == 1
    assert "Could not write the checkpoint" in messages
    assert "Traceback" not in messages
    job.finish("run")
    job.assert_same("run")


@pytest.mark.parametrize(("model", "rule"), [("mlp", "adamw"), ("linear", "sgd")])
def test_divergence_fails_and_keeps_the_last_finite_checkpoint(command, model, rule):
    write_blobs()
    keys = [
        f"model.name={model}",
        f"optimizer.name={rule}",
        "optimizer.learning_rate=1e30",
        "optimizer.weight_decay=0",
        "data.source=blobs.npz",
    ]
    status, messages = command(
        "--config=mlp", "--workdir=run", *(f"--config.{key}" for key in keys)
    )
    assert (status, Path("run/result.json").exists()) == (1, False)
    assert "Training diverged by step" in messages.splitlines()[-1]
    arrays, _ = checkpoints.Checkpoints(Path("run/checkpoints")).latest()
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(arrays))
    assert "NaN" not in Path("run/metrics.jsonl").read_text()


def overfit(validation_examples, **keys):
    """The validation labels are noisy in another way, so the final weights do worse on them."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60 + validation_examples, 20))
    y = (x[:, 0] > 0).astype(int)
    x[:, 0] *= 8
    y[:60] ^= rng.random(60) < 0.25
    np.savez(
        "blobs.npz",
        x_train=x[:60],
        y_train=y[:60],
        x_val=x[60:],
        y_val=y[60:],
        x_test=-x[:9],
        y_test=y[:9],
    )
    recipe = {"steps": 300, "eval_every": 10, "model__hidden": 64, "normalize": "unit"}
    run = trained(optimizer__learning_rate=0.01, **recipe, **keys)
    return run, {line["step"]: line for line in run.metrics if line["split"] == "validation"}


@pytest.mark.parametrize(("key", "sign"), [("accuracy", 1), ("loss", -1)])
def test_an_earlier_checkpoint_that_is_better_beyond_noise_is_the_one_tested(key, sign):
    run, lines = overfit(1000, best_by=key)
    scores = {step: sign * line[key] for step, line in lines.items()}
    assert scores[run.result["chosen"]["step"]] == max(scores.values()) > scores[300]
    assert sign * run.result["validation"][key] == max(scores.values())
    arrays = np.load("blobs.npz")
    right = run.predict(arrays["x_val"]).astype(int) == arrays["y_val"]
    assert right.mean() == run.result["validation"]["accuracy"]


@pytest.mark.parametrize(("examples", "best_by"), [(20, "auto"), (1000, "last")])
def test_otherwise_the_final_weights_are(examples, best_by):
    run, lines = overfit(examples, best_by=best_by)
    assert max(line["accuracy"] for line in lines.values()) > lines[300]["accuracy"] + 0.04
    assert run.result["chosen"] == {"step": 300, "final": True}
    assert run.result["validation"]["loss"] == lines[300]["loss"]
