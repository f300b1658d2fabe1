"""Trained weights in our own modules: from the Hugging Face Hub, a folder, a run or one file."""

from research.pretrained.exported import export
from research.pretrained.loading import load
from research.pretrained.model import Pretrained

__all__ = ["Pretrained", "export", "load"]
