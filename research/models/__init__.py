"""Flax Linen models: one file a family, on the layers in `layers/`."""

from research.models.backbone import Backbone, Features
from research.models.config import MODELS, create

__all__ = ["MODELS", "Backbone", "Features", "create"]
