"""Least squares and logistic regression, on one class against the rest."""

from research.experiments.catalog import shipped
from research.experiments.study import Study


def get_config() -> Study:
    base = shipped("logistic")
    base.data.positive_class = "Coat"  # With your own source, name one of its classes.
    base.data.hold_out, base.data.validation_fraction = True, 0.25
    return Study(
        base,
        variants={"linear": {"loss": "squared"}, "logistic": {"loss": "cross_entropy"}},
        grid={"optimizer.l2": (1, 10, 100, 1000), "data.seed": range(3)},
        lesson="linear_vs_logistic",
    )
