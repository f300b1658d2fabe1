"""Flax Linen models: one file a family, on the layers in `layers/`."""

from research.models.backbone import Backbone, Features
from research.models.config import create
from research.models.registry import MODELS

__all__ = ["MODELS", "Backbone", "Features", "create"]
