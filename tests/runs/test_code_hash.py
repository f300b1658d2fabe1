"""A run is tied to the code that computed it, and to no other."""

import json
import shutil
from pathlib import Path

import pytest

from research import report
from research.runs import code_hash
from tests.checkpoints import write_timm
from tests.helpers import ROOT, trained, write_blobs

pytestmark = pytest.mark.usefixtures("hasty")
VIT = [
    "--config=vit",
    "--config.model.width=6",
    "--config.model.depth=1",
    "--config.model.patch_size=4",
]
FLAGS = [
    "--config.data.source=blobs.npz",
    "--config.steps=1",
    "--config.batch_size=8",
    "--workdir=run",
]


@pytest.fixture
def edit(monkeypatch):
    """Appends to a file in a copy of the package, which is then the one that is hashed."""
    shutil.copytree(ROOT / "research", "copy", ignore=shutil.ignore_patterns("*.pyc", "*.npz"))
    monkeypatch.setattr(code_hash, "PACKAGE", Path("copy").absolute())
    write_blobs(shape=(8, 8, 3))

    def append(path, text):
        with Path("copy", path).open("a") as file:
            file.write(text)
        code_hash._read.cache_clear()

    yield append
    code_hash._read.cache_clear()


def test_only_an_edit_to_code_that_the_run_used_makes_another_run(edit, command):
    assert command(*VIT, *FLAGS)[0] == 0
    edit("models/vit.py", '\n# A comment.\n"""A string."""\n')
    edit("models/detr.py", "WIDTH = 256\n")
    edit("models/registry.py", "from research.models import detr\n")
    for unrelated in (
        "models/swin",
        "models/igpt",
        "training/convex",
        "data/sources/cifar",
        "pretrained/model",
    ):
        edit(f"{unrelated}.py", "CHANGED = 1\n")
    assert "already finished" in command(*VIT, *FLAGS)[1]
    for used in ("models/layers/attend", "training/muon", "data/augment/colour"):
        edit(f"{used}.py", "CHANGED = 1\n")
    changed = "data/augment/colour.py, models/layers/attend.py, training/muon.py"
    assert f"the code changed ({changed})" in command(*VIT, *FLAGS)[1]


def test_fine_tuning_depends_on_the_code_that_fits_a_checkpoint_to_its_task(edit, command):
    flags = ["--config=finetune", f"--config.pretrained={write_timm()}", *FLAGS]
    assert command(*flags)[0] == 0
    edit("pretrained/model.py", "CHANGED = 1\n")
    assert "the code changed (pretrained/model.py)" in command(*flags)[1]


def test_a_docstring_is_left_out_but_a_string_that_is_used_is_not():
    plain, documented, other = (
        code_hash.hash_source(text.encode())
        for text in (
            "def f():\n  return 'a'",
            "def f( ):\n    '''Doc.'''\n    return \"a\"",
            "def f():\n  return 'b'",
        )
    )
    assert plain == documented != other


def test_a_run_records_its_precision_and_libraries_and_is_not_continued_in_another(
    monkeypatch, command
):
    write_blobs(shape=(8, 8, 3))
    record = trained(model__hidden=4, workdir="plain").record
    assert record["precision"] == "float32"
    assert record["versions"].keys() >= {"jax", "scipy", "einops", "pillow", "orbax-checkpoint"}

    flags = ["--config=mlp", "--config.model.hidden=4", *FLAGS]
    assert command(*flags)[0] == 0
    monkeypatch.setattr("research.base.devices.has_fast_bfloat16", lambda: True)
    monkeypatch.setattr("research.training.plan._FLOPS_FOR_BFLOAT16", 0)
    assert "precision was float32, now bfloat16" in command(*flags)[1]
    assert "already finished" in command(*flags, "--config.precision=float32")[1]
    assert command(*flags, "--config.seed=1", "--workdir=other")[0] == 0
    assert json.loads(Path("other/config.json").read_text())["precision"] == "bfloat16"
    output = command("run", "other", "--format=csv", module=report)[1]
    assert [line.split(",")[1] for line in output.splitlines()[:3]].count("precision") == 1
    assert "bfloat16,accuracy,1," in output
