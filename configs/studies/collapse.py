"""Whether attention maps grow alike with depth, in a ViT and with DeepViT's re-attention."""

from research.experiments.catalog import shipped
from research.experiments.study import Study


def get_config() -> Study:
    base = shipped("vit")
    base.steps, base.batch_size, base.model.width = 300, 64, 48
    base.optimizer.name, base.optimizer.learning_rate = "adamw", 2e-3  # As in the paper, no Muon.
    variants = {"ViT": {"model.mixer": "attention"}, "DeepViT": {"model.mixer": "reattention"}}
    return Study(base, variants, {"model.depth": (4, 12, 24)}, seeds=range(2), lesson="collapse")
