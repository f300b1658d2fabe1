"""A functional JAX codebase for image classification research."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from research.base.process import configure_process
    from research.inference.loading import load

__all__ = ["configure_process", "load"]
_MODULES = {"configure_process": "research.base.process", "load": "research.inference.loading"}
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # On demand, since decoding workers import this package and need none of JAX.
    if name in _MODULES:
        return getattr(importlib.import_module(_MODULES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
