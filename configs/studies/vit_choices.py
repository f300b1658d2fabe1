"""A ViT's design, one choice at a time: mixing, position, norm, shortcut, stem and read-out."""

from research.experiments.catalog import shipped
from research.experiments.study import Study

CHOICES = {
    "mixer": ("reattention", "knn", "refiner", "pooling", "mlp"),
    "position": ("none", "sincos", "relative", "convolutional", "rotary"),
    "norm": ("rmsnorm", "batchnorm"),
    "norm_place": ("post",),
    "shortcut": ("layerscale", "rezero", "augmented"),
    "stem": ("convolutions",),
    "readout": ("mean", "attention"),
}


def get_config() -> Study:
    base = shipped("vit")
    base.steps, base.batch_size = 200, 128
    changes = {
        f"{key}={value}": {f"model.{key}": value} for key in CHOICES for value in CHOICES[key]
    }
    return Study(base, {"ViT": {}, **changes}, seeds=range(3))
