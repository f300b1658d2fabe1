import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import research
from research import audit, evaluate, export, main, predict, pretrained
from research.base.errors import UserError
from research.models import mlp
from tests.helpers import trained, write_blobs, write_tree

pytestmark = pytest.mark.usefixtures("hasty")
NET = """
import flax.linen as nn

class Net(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, x, train=False):
        x = nn.relu(nn.BatchNorm(not train)(nn.Dense(8)(x)))
        return nn.Dense(self.num_classes)(x)
"""
CONFIG = """
import optax
from own_net import Net
from research.experiments.configs import TrainExperiment

def get_config():
    config = TrainExperiment(steps=20, batch_size=16)
    config.data.source = "blobs.npz"
    config.model.module = Net
    config.loss_function = lambda logits, targets: 7 * optax.softmax_cross_entropy(logits, targets)
    return config
"""


@pytest.fixture
def launch(command):
    def call(net=NET, config=CONFIG):
        Path("lab").mkdir(exist_ok=True)
        Path("lab/own_net.py").write_text(net)
        Path("lab/mine.py").write_text(config)
        sys.modules.pop("own_net", None)  # As a new process would be without it.
        return command("--config=lab/mine.py", "--workdir=run")

    return call


def test_a_run_keeps_the_users_module_and_loss_and_notices_their_edits(launch):
    arrays = write_blobs()
    assert launch()[0] == 0
    status, output = launch(NET.replace("relu", "tanh"))
    assert (status, "the code changed (code/own_net.py)" in output) == (1, True)
    shutil.rmtree("lab")
    edited = sys.modules["own_net"]
    run = research.load("run")
    own = run.probabilities(arrays["x_test"])[np.arange(40), arrays["y_test"]]
    assert run.result["test"]["loss"] == pytest.approx(-7 * np.log(own).mean(), rel=1e-5)
    assert sys.modules["own_net"] is edited


def test_a_modules_arguments_are_part_of_the_config_and_the_same_in_every_process(launch):
    write_blobs()
    net = NET.replace("    num_classes: int", "    num_classes: int\n    act: object = None")
    config = "import functools, own_net\n" + CONFIG.replace(
        "= Net", "= functools.partial(Net, act=own_net.one)"
    )
    config = config.replace("config.loss_function =", "_ =")
    net += "def one(): pass\ndef two(): pass\n"
    assert launch(net, config)[0] == 0
    assert "already finished" in launch(net, config + "# A remark.")[1]
    assert "was Net(act=one), now Net(act=two)" in launch(net, config.replace(".one", ".two"))[1]


@pytest.mark.parametrize(
    ("net", "config", "message"),
    [
        (
            NET.replace("self.num_classes", "5"),
            CONFIG,
            "gives (5,) for an example, but 3 classes need (3,)",
        ),
        (NET, CONFIG.replace("targets)\n", "targets).mean()\n"), "a value for each example"),
        (
            NET,
            CONFIG.replace("softmax_cross_entropy", "softmax_cross_entropy_with_integer_labels"),
            "targets (3, 3)",
        ),
        (NET.replace("num_classes", "n"), CONFIG, "must take `num_classes`"),
    ],
)
def test_code_that_does_not_fit_is_named(launch, net, config, message):
    write_blobs()
    status, output = launch(net, config)
    assert status == 1
    assert message in output.splitlines()[-1]


def test_old_weights_are_refused_by_a_model_whose_edit_changes_its_outputs(monkeypatch):
    write_blobs()
    trained(model__hidden=4)
    monkeypatch.setattr("research.pretrained.from_runs.is_current", lambda *_: False)
    assert research.load("run").class_names == ["0", "1", "2"]
    monkeypatch.setitem(mlp.ACTIVATIONS, "relu", mlp.ACTIVATIONS["gelu"])
    with pytest.raises(UserError, match="code has changed"):
        research.load("run")


@pytest.fixture
def foreign(launch, monkeypatch):
    """A run by another user, whose code leaves a file behind when it is executed."""
    write_blobs(shape=(4, 4, 3))
    net = NET.replace("(nn.Dense(8)(x))", "(nn.Dense(8)(x.reshape(len(x), -1)))")
    assert launch(net + "open('executed', 'w').close()\n")[0] == 0
    Path("executed").unlink()
    write_tree("photos", "012", 1)
    monkeypatch.setenv("RESEARCH_CACHE", "another user's")


@pytest.mark.parametrize(
    ("module", "arguments"),
    [
        (predict, ["--workdir=run", "photos"]),
        (predict, ["--pretrained=run", "photos"]),
        (evaluate, ["--workdir=run", "photos"]),
        (export, ["--workdir=run", "model.safetensors"]),
        (main, ["--config=knn", "--config.features=run", "--config.data.source=blobs.npz"]),
        (main, ["--config=finetune", "--config.pretrained=run", "--config.data.source=blobs.npz"]),
        (audit, ["blobs.npz", "--config.features=run"]),
    ],
)
def test_no_command_executes_another_users_code_unasked(foreign, command, module, arguments):
    status, output = command(*arguments, module=module)
    assert (status, Path("executed").exists()) == (1, False)
    assert "add --trust_code" in output
    command(*arguments, "--trust_code", module=module)
    assert Path("executed").exists()


def test_nor_does_python_and_trust_lasts_for_one_call(foreign):
    for load in (
        research.load,
        pretrained.load,
        lambda run, **k: research.load(pretrained=run, **k),
    ):
        with pytest.raises(UserError, match="trust_code=True"):
            load("run")
        assert not Path("executed").exists()
        assert load("run", trust_code=True).class_names == ["0", "1", "2"]
        Path("executed").unlink()


@pytest.mark.parametrize("file", ["own_net.py", "optax.py", "__pycache__/own_net.pyc"])
def test_ones_own_run_is_not_trusted_once_its_code_is_edited_or_added_to(launch, file):
    write_blobs()
    assert launch()[0] == 0
    Path("run/code", file).parent.mkdir(exist_ok=True)
    with Path("run/code", file).open("a") as handle:
        handle.write("# Anything.\n")
    with pytest.raises(UserError, match="--trust_code"):
        research.load("run")


def test_a_comment_or_docstring_in_the_users_module_is_no_change_of_code(launch):
    write_blobs()
    assert launch()[0] == 0
    assert "already finished" in launch(f'"""My net."""{NET}# To do.\n')[1]
