"""Four classifiers under changes of light, deformation, occlusion and background clutter."""

from research.experiments.catalog import shipped
from research.experiments.study import Study


def get_config() -> Study:
    names = {"k-NN": "knn", "linear": "logistic", "MLP": "mlp", "ViT": "vit"}
    variants = {label: shipped(name) for label, name in names.items()}
    variants["ViT"].epochs = 12
    for config in variants.values():
        config.data.hold_out, config.data.validation_fraction = True, 0.2
    return Study(variants["MLP"], variants, seeds=range(3), lesson="robustness")
