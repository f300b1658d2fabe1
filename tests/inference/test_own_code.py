import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import research
from research.base.errors import UserError
from research.models import mlp
from tests.helpers import trained, write_blobs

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
    monkeypatch.setattr("research.pretrained.probe.hash_code", lambda _: {"models/mlp.py": "new"})
    assert research.load("run").class_names == ["0", "1", "2"]
    monkeypatch.setitem(mlp.ACTIVATIONS, "relu", mlp.ACTIVATIONS["gelu"])
    with pytest.raises(UserError, match="code has changed"):
        research.load("run")
