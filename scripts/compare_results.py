"""Checks that a refactoring changed no number.

    python scripts/compare_results.py REVISION [CONFIG...]

It runs each shipped config for a few steps, at a git revision and in the working tree, and compares
their metrics, predictions and final weights bit for bit. The runs of a revision are kept in the
cache folder, so that the next comparison is quicker. `finetune` and `few_shot` download models.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from research.base.parallel import core_count
from research.base.paths import cache_folder
from research.experiments.catalog import shipped_configs

ROOT = Path(__file__).parents[1]
_SMALL_DATA = "data.train_limit=60 data.validation_limit=20 data.test_limit=20"
_FEW_STEPS = f"{_SMALL_DATA} steps=3 batch_size=8"
_SHALLOW = f"{_FEW_STEPS} model.depth=2"
_SHALLOW_SWIN = f"{_FEW_STEPS} model.depths=1,1 model.heads=2,4"
# Overrides that keep each config quick. The default is _SHALLOW.
_OVERRIDES = {
    "knn": _SMALL_DATA,
    "logistic": _SMALL_DATA,
    "mlp": _FEW_STEPS,
    "finetune": f"{_FEW_STEPS} data.image_size=32",
    "swin": _SHALLOW_SWIN,
    "cifar10/swin": _SHALLOW_SWIN,
    "imagenet/swin": f"{_SHALLOW_SWIN} data.image_size=32",
    "imagenet/tnt": f"{_SHALLOW} data.image_size=32",
    "imagenet/vit": f"{_SHALLOW} data.image_size=32",
    "search": f"{_FEW_STEPS} model.depths=1,2 model.patch_sizes=7 search.population=3 "
    "search.generations=1 search.random_picks=1 search.ranked=1 search.retrain_epochs=1",
    "studies/architectures": _FEW_STEPS,
    "studies/collapse": f"{_SHALLOW} seed=0",
    "studies/cost": "data.train_limit=60 data.test_limit=20 steps=3 seed=0",
    "studies/few_shot": "data.shots=2 data.test_limit=20 data.validation_limit=20 data.seed=0 "
    "data.image_size=28",
    "studies/initializers": f"{_FEW_STEPS} seed=0",
    "studies/knn_boundaries": "",
    "studies/linear_vs_logistic": f"{_SMALL_DATA} data.seed=0",
    "studies/pixel_distance": _SMALL_DATA,
    "studies/regularization": f"{_SMALL_DATA} data.seed=0",
    "studies/robustness": f"{_FEW_STEPS} seed=0",
    "studies/scaling": "data.test_limit=20 data.validation_limit=20 steps=3 seed=0 model.depth=1 "
    "--sweep=model.width=2,4,8 --sweep=data.train_limit=20,40,80",
    "studies/vit_choices": f"{_SHALLOW} seed=0",
}


def run(name: str, checkout: Path, folder: Path) -> dict[str, Any]:
    """The numbers that a config gives with the code in `checkout`, by where they are stored."""
    words = _OVERRIDES.get(name, _SHALLOW).split()
    flags = [word if word.startswith("--") else f"--config.{word}" for word in words]
    workdir = folder / name
    if not (workdir / "report.html").exists():
        shutil.rmtree(workdir, ignore_errors=True)
        command = [sys.executable, "-m", "research.main", f"--config={name}", *flags]
        environment = os.environ | {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
        ended = subprocess.run(
            [*command, f"--workdir={workdir}"],
            cwd=checkout,
            env=environment,
            capture_output=True,
            text=True,
        )
        if ended.returncode:
            raise RuntimeError(f"{name} failed in {checkout}:\n{ended.stderr[-1500:]}")
    stored = ("result.json", "metrics.jsonl", "predictions.csv", "checkpoints/best/notes/metadata")
    paths = (path for pattern in stored for path in workdir.rglob(pattern))
    return {str(path.relative_to(workdir)): _content(path) for path in paths}


def _content(path: Path) -> Any:
    """The notes of a checkpoint hold a digest of its weights."""
    text = path.read_text()
    if path.suffix == ".csv":
        return text
    return [*map(json.loads, text.splitlines() if path.suffix == ".jsonl" else [text])]


def main(revision: str, *names: str) -> int:
    commit = subprocess.check_output(["git", "rev-parse", revision], cwd=ROOT, text=True).strip()
    with tempfile.TemporaryDirectory() as scratch:
        old = cache_folder() / "results" / commit
        (old / "source").mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", old / "source"], input=archive, check=True)

        def compare(name: str) -> bool:
            try:
                before, after = run(name, old / "source", old), run(name, ROOT, Path(scratch))
            except RuntimeError as error:
                print(error, flush=True)
                return False
            changed = sorted(key for key in before | after if before.get(key) != after.get(key))
            verdict = f"differs in {changed[:3]}" if changed else f"{len(before)} files are equal"
            print(f"{name}: {verdict}", flush=True)
            return bool(before) and not changed

        with ThreadPoolExecutor(core_count()) as pool:
            return int(not all(list(pool.map(compare, names or shipped_configs()))))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
