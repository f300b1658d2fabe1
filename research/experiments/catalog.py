"""Finding and loading config files."""

import ast
from pathlib import Path
from typing import Any

from research.base.errors import UserError, suggestion
from research.base.paths import PACKAGE
from research.experiments.configs import AnyExperiment
from research.experiments.study import Study
from research.runs.user_code import Sources, run_config_file


def shipped_configs() -> dict[str, Path]:
    # A wheel holds the configs inside the package; a checkout holds them beside it.
    folder = PACKAGE / "configs" if (PACKAGE / "configs").is_dir() else PACKAGE.parent / "configs"
    paths = sorted(folder.rglob("*.py"), key=lambda path: (len(path.parts), path))
    return {path.relative_to(folder).with_suffix("").as_posix(): path for path in paths}


def summary(path: Path) -> str:
    """The first line of a config file's docstring."""
    return (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]


def find_config(name: str) -> Path:
    """A file's path, or a shipped config as `cost`, `studies/cost` or `configs/studies/cost.py`."""
    path, known = Path(name).expanduser(), shipped_configs()
    if path.suffix == ".py" and path.is_file():
        return path
    for short, path in known.items():
        if name in (short, f"configs/{short}.py", path.stem):
            return path
    raise UserError(
        f"There is no config file or shipped config {name!r}. {suggestion(name, known)}"
    )


def load_config(path: Path) -> tuple[AnyExperiment | Study, Sources]:
    """The config, and the user's files that were run to make it."""
    config, sources = run_config_file(path)
    if not isinstance(config, AnyExperiment | Study):
        raise UserError(
            f"{path} must define get_config(), which returns a KNNExperiment, a TrainExperiment, "
            "a Study or a Search."
        )
    return config, sources


def shipped(name: str) -> Any:
    """A new copy of a shipped config, for a config file to build on."""
    return load_config(find_config(name))[0]
