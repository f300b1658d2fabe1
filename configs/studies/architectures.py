"""Every family at its smallest size: accuracy against parameters, FLOPs and measured speed."""

from research.experiments.catalog import shipped
from research.experiments.study import Study
from research.models import MODELS


def get_config() -> Study:
    base = shipped("vit")
    base.steps, base.batch_size = 200, 128
    names = [name for name in MODELS if name.endswith("_micro")]
    variants = {name.removesuffix("_micro"): {"model.name": name} for name in names}
    return Study(base, variants, lesson="architectures", timed=True)
