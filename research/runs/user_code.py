"""Running a config file, and keeping a copy of the user's code where a run depends on it."""

import contextlib
import runpy
import shutil
import sys
import traceback
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from research.base.config import call_behind
from research.base.errors import UserError
from research.base.paths import PACKAGE, atomic_write
from research.runs import trust
from research.runs.folder import RunFolder, main_process_only

Sources = dict[str, bytes]  # By path from the folder that they are imported from.
_CONFIG = "__config__.py"  # A name that none of the modules it imports will have.


def run_config_file(path: Path) -> tuple[Any, Sources]:
    """What its `get_config()` returns, and the source of it and of the user's modules it loads."""
    before = set(sys.modules)
    try:
        with _importing_from(path.absolute().parent):
            get_config = runpy.run_path(str(path)).get("get_config")
            config = get_config() if callable(get_config) else None
    except Exception as error:  # The file is the user's, so its faults are theirs to see briefly.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f" line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
        raise UserError(f"{path}{''.join(lines[-1:])}: {kind}{error}") from None
    sources = {_CONFIG: path.read_bytes()}
    for name in sorted(set(sys.modules) - before):
        file = Path(getattr(sys.modules[name], "__file__", None) or "")
        if file.suffix == ".py" and not _is_installed(file):
            inside = "/__init__.py" if file.name == "__init__.py" else ".py"
            sources[name.replace(".", "/") + inside] = file.read_bytes()
    return config, sources


def deciding(sources: Sources, code: Collection[Any]) -> Sources:
    """The sources on which these modules and functions depend.

    The config file is among them unless it only names what other files define, so that a study
    can gain a seed without becoming different code.
    """

    def is_imported(part: Any) -> bool:
        """Or made of imported code and plain values, all of which config.json records."""
        if call := call_behind(part):
            return is_imported([call[0], *call[1].values()])
        if isinstance(part, tuple | list):
            return all(map(is_imported, part))
        if part is None or isinstance(part, str | int | float):
            return True
        module = sys.modules.get(getattr(part, "__module__", ""))
        return getattr(module, getattr(part, "__name__", ""), None) is part

    named = all(map(is_imported, code))
    return {
        name: text for name, text in sources.items() if code and not (named and name == _CONFIG)
    }


@main_process_only
def keep(folder: RunFolder, sources: Sources) -> None:
    shutil.rmtree(folder.code_path, ignore_errors=True)
    if sources:
        trust.remember(sources)
    for name, text in sources.items():
        (folder.code_path / name).parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(folder.code_path / name) as file:
            file.write(text)


def run_kept_config(folder: RunFolder) -> Any:
    """The kept modules stand in for any of the same names, and then give way to them again."""
    if not (folder.code_path / _CONFIG).exists():
        raise UserError(f"{folder.path} was trained with its own code, but lacks code/{_CONFIG}.")
    trust.check(folder.code_path)
    with _set_aside({entry.stem for entry in folder.code_path.iterdir()}):
        return run_config_file(folder.code_path / _CONFIG)[0]


def _is_installed(file: Path) -> bool:
    ours = file.is_relative_to(PACKAGE) or file.is_relative_to(Path(runpy.__file__).parent)
    return ours or bool({"site-packages", "dist-packages"} & {*file.parts})


@contextlib.contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Without bytecode, which would outlive an edit that keeps a file's size and second."""
    sys.path.insert(0, str(folder))
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = before
        sys.path.remove(str(folder))


@contextlib.contextmanager
def _set_aside(packages: Collection[str]) -> Iterator[None]:
    def remove() -> dict[str, Any]:
        names = [name for name in sys.modules if name.partition(".")[0] in packages]
        return {name: sys.modules.pop(name) for name in names}

    earlier = remove()
    try:
        yield
    finally:
        remove()
        sys.modules.update(earlier)
