"""A power law in the size of a ViT and of its data, and the compute-optimal frontier."""

from research.experiments.catalog import shipped
from research.experiments.study import Study


def get_config() -> Study:
    base = shipped("vit")
    base.epochs, base.batch_size = 8, 64
    base.model.depth, base.model.heads = 2, 2
    base.data.hold_out, base.data.validation_fraction = True, 0.2  # The same for every size.
    grid = {"model.width": (8, 16, 32, 64), "data.train_limit": (400, 800, 1600, 3200)}
    return Study(base, grid=grid, seeds=range(3), lesson="scaling")
