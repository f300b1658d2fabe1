"""Finding and loading config files."""

import ast
import runpy
import traceback
from pathlib import Path

from research.base.errors import UserError, suggestion
from research.base.paths import PACKAGE
from research.experiments.configs import KNNExperiment


def shipped_configs() -> dict[str, Path]:
    # A wheel holds the configs inside the package; a checkout holds them beside it.
    folder = PACKAGE / "configs" if (PACKAGE / "configs").is_dir() else PACKAGE.parent / "configs"
    paths = sorted(folder.rglob("*.py"))
    return {path.relative_to(folder).with_suffix("").as_posix(): path for path in paths}


def summary(path: Path) -> str:
    """The first line of a config file's docstring."""
    return (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]


def find_config(name: str) -> Path:
    """A file's path, or a shipped config as `knn` or `configs/knn.py`."""
    path, shipped = Path(name).expanduser(), shipped_configs()
    if path.suffix == ".py" and path.is_file():
        return path
    for short, path in shipped.items():
        if name in (short, f"configs/{short}.py"):
            return path
    raise UserError(
        f"There is no config file or shipped config {name!r}. {suggestion(name, shipped)}"
    )


def load_config(path: Path) -> KNNExperiment:
    try:
        get_config = runpy.run_path(str(path)).get("get_config")
        config = get_config() if callable(get_config) else None
    except Exception as error:  # The file is the user's, so its faults are theirs to see briefly.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f" line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
        raise UserError(f"{path}{''.join(lines[-1:])}: {kind}{error}") from None
    if not isinstance(config, KNNExperiment):
        raise UserError(f"{path} must define get_config(), which returns a KNNExperiment.")
    return config
