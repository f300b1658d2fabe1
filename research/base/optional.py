"""Libraries that an installation may lack: Grain and TFDS have no build for Python 3.15."""

import importlib.util

from research.base.errors import UserError


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def require(module: str, feature: str, alternative: str) -> None:
    """Raises `UserError` if `module`, which `feature` needs, is not installed."""
    if not is_installed(module):
        raise UserError(
            f"{feature} needs {module}, which is not installed and has no build for Python 3.15. "
            f"Install this package under Python 3.14, or {alternative}."
        )
