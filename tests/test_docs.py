"""The docs' commands and Python, run in order on small data, with two steps of any training."""

import importlib
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from benchmarks.record import record
from research.training.config import TrainConfig
from tests.checkpoints import write_timm
from tests.helpers import ROOT, slow_but, write_blobs, write_image

pytestmark = pytest.mark.usefixtures("hasty")
PAGES = {path.name: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
HUB = (
    "facebook/dinov2-small",
    "google/vit-base-patch16-224",
    "timm/resnet18.a1_in1k",
    "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
)
OF_OTHER_PROGRAMS = (".", "pip", "tensorboard")


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


WITH_EXAMPLES = [name for name, page in PAGES.items() if blocks(page)]


@pytest.fixture
def user(monkeypatch):
    """What the docs take a reader to have. A folder stands in for each hub model."""
    total_steps = TrainConfig.total_steps
    monkeypatch.setattr(TrainConfig, "total_steps", lambda *given: min(total_steps(*given), 2))
    rng = np.random.default_rng(0)
    for number in range(72):
        write_image(
            f"photos/{number % 3}/{number}.jpg", rng.integers(0, 256, (28, 28, 3), np.uint8)
        )
    for name in ("new_photos", "more_photos", "SOURCE"):
        shutil.copytree("photos", name)
    shutil.copy("photos/0/0.jpg", "photo.jpg")
    for name in HUB:
        Path(name).parent.mkdir(exist_ok=True)
        write_timm(name)


def run_line(words, command):
    if words[0] == "make":
        subprocess.run(["make", "--dry-run", *words[1:]], cwd=ROOT, check=True, capture_output=True)
    elif words[0].startswith("launch/"):
        at = 2 if words[0].endswith("tpu.sh") else 1
        words[at:at] = ["--dry_run"]
        subprocess.run([ROOT / words[0], *words[1:]], check=True, capture_output=True)
    elif words[0] not in OF_OTHER_PROGRAMS:
        assert words[:2] == ["python", "-m"]
        given = words[3 : words.index(">") if ">" in words else None]
        given += ["--help"] * any("tfds:" in word for word in given)  # It would download.
        status, output = command(*given, module=importlib.import_module(words[2]))
        assert status == 0, f"{words}: {output}"


@pytest.mark.parametrize("name", slow_but(WITH_EXAMPLES, "README.md", "audit.md"))
def test_a_pages_examples_run(name, user, command):
    code = "".join(text for _, text in blocks(PAGES[name]))
    if "=DIR" in code:
        write_blobs(count=36_000, shape=(7, 7, 3))
    if name != "runs.md" and "RUN" in code:
        assert command("--config=vit", "--config.data.source=photos", "--workdir=RUN")[0] == 0
    names = {"RUN": "RUN", "images": np.zeros((2, 28, 28, 3), np.uint8)}
    for language, text in blocks(PAGES[name]):
        if "def get_config" in text:
            Path("own.py").write_text(text)
            status, output = command(
                "--config=own.py", "--workdir=STUDY" if "Study" in text else "--fresh"
            )
            assert status == 0, output
        elif language == "python":
            exec(text, names)
        for line in text.replace("\\\n", "").splitlines() * (language == "sh"):
            line = line.replace("=DIR", "=blobs.npz").replace("STUDY...", "STUDY")
            line = line.replace("runs/*", " ".join(map(str, Path().glob("runs/*"))))
            if words := shlex.split(line, comments=True):
                run_line(words, command)


@pytest.mark.parametrize(
    "page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_a_benchmark_rewrites_its_own_table_alone(monkeypatch):
    Path("benchmarks").mkdir()
    Path("benchmarks/__init__.py").touch()
    Path("benchmarks/one.py").write_text("import sys; print('| \\\\1 |', sys.argv[1])")
    page, other = Path("page.md"), "<!-- benchmarks.two -->\nkept\n<!-- end -->"
    page.write_text(f"Words\n<!-- benchmarks.one $DATA -->\nold\n<!-- end -->\n{other}")
    with pytest.raises(SystemExit, match="Set DATA"):
        record(page, "one")
    monkeypatch.setenv("DATA", "a folder")
    record(page, "one")
    assert (
        page.read_text()
        == f"Words\n<!-- benchmarks.one $DATA -->\n| \\1 | a folder\n<!-- end -->\n{other}"
    )
