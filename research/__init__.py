"""A functional JAX codebase for image classification research."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from research.inference.loading import load

__all__ = ["load"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # On demand, since decoding workers import this package and need none of JAX.
    if name == "load":
        return importlib.import_module("research.inference.loading").load
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
