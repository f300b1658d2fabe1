"""No penalty, L1 and L2 over lambda, on so few examples that a linear model overfits."""

from research.experiments.catalog import shipped
from research.experiments.study import Study


def get_config() -> Study:
    base = shipped("logistic")
    base.data.hold_out, base.data.validation_fraction, base.data.train_limit = True, 0.3, 1000
    base.optimizer.l2 = 0

    variants = {"none": {}}
    variants |= {f"L2, {strength}": {"optimizer.l2": strength} for strength in (0.1, 1, 10, 100)}
    variants |= {f"L1, {strength}": {"optimizer.l1": strength} for strength in (0.1, 1, 10)}
    # The optimum does not depend on `seed`, so the runs are repeated on other examples.
    return Study(base, variants, grid={"data.seed": range(3)}, lesson="regularization")
