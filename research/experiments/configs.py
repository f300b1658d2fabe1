"""The top-level configs, apart from the experiments so that `--help` and typos answer quickly."""

import dataclasses

from research.base.config import Section, option
from research.data.config import DataConfig
from research.knn.config import KNNConfig
from research.training.config import TrainConfig


@dataclasses.dataclass
class Experiment(Section):
    """What every experiment has."""

    seed: int = option(
        0, "Drives initialisation, order and augmentation. k-NN has none.", least=0, below=2**32
    )
    data: DataConfig = dataclasses.field(default_factory=DataConfig)


@dataclasses.dataclass
class KNNExperiment(KNNConfig, Experiment):
    pass


@dataclasses.dataclass
class TrainExperiment(TrainConfig, Experiment):
    pass


AnyExperiment = KNNExperiment | TrainExperiment


@dataclasses.dataclass
class Audit(Section):
    data: DataConfig = dataclasses.field(default_factory=DataConfig)
