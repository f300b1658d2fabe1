"""A functional JAX codebase for image classification research."""

__version__ = "0.1.0"
