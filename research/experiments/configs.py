"""The top-level configs, apart from the experiments so that `--help` and typos answer quickly."""

import copy
import dataclasses
from typing import ClassVar, Literal

from research.base.config import Section, option, resolve_path
from research.base.errors import UserError
from research.data.config import DataConfig
from research.knn.config import KNNConfig
from research.training.config import TrainConfig


@dataclasses.dataclass
class Inputs(Section):
    """Data, and the model that it may be seen through."""

    data: DataConfig = dataclasses.field(default_factory=DataConfig)
    features: str | None = option(
        None,
        "Use this model's features for pixels: a Hugging Face name, a folder, a run or a file.",
    )
    features_precision: Literal["float32", "bfloat16"] = option(
        "float32", "Of that model's products. bfloat16 is faster on hardware that has it."
    )

    @property
    def unused_keys(self) -> dict[str, str]:
        """The keys that other keys leave without effect, and why."""
        return {} if self.features else {"features_precision": "without features"}

    def with_features(self, precision: str) -> str:
        """Adds the precision of the features, if there are any, to that of a run's own work."""
        return f"{precision}, on {self.features_precision} features" if self.features else precision

    def resolve(self) -> None:
        """Spells paths so that they mean the same from any working directory."""
        self.data.resolve()
        self.features = resolve_path(self.features)


@dataclasses.dataclass
class Experiment(Inputs):
    """What every experiment has."""

    seed: int = option(
        0, "Drives initialisation, order and augmentation. k-NN has none.", ge=0, lt=2**32
    )


@dataclasses.dataclass
class KNNExperiment(KNNConfig, Experiment):
    pass


@dataclasses.dataclass
class TrainExperiment(TrainConfig, Experiment):
    @property
    def unused_keys(self) -> dict[str, str]:
        return super().unused_keys | super(TrainConfig, self).unused_keys

    def resolve(self) -> None:
        super().resolve()
        self.pretrained = resolve_path(self.pretrained)

    def check(self) -> None:
        if self.features and self.pretrained:
            raise UserError("features and pretrained are both set. Keep one.")
        if self.features and self.model.module is None and self.model.name not in ("linear", "mlp"):
            raise UserError(
                f"{self.model.name} takes images, not features. To start it from trained weights, "
                "set pretrained instead."
            )
        if self.features and (keys := [key for key in self.augment.in_use if key != "mixup"]):
            raise UserError(
                f"Features are computed once and cached, so augment.{keys[0]} cannot be applied. "
                "Turn it off, or use pretrained with freeze=true."
            )
        super().check()


@dataclasses.dataclass
class SearchConfig(Section):
    prefix: ClassVar[str] = "search."

    parameters: float | None = option(None, "The most parameters that a subnet may have.", gt=0)
    flops: float | None = option(None, "The most multiply-adds for an image.", gt=0)
    population: int = option(24, "New subnets in each generation.", ge=2, le=10_000)
    generations: int = option(6, "After the first, random one.", ge=0, le=10_000)
    random_picks: int = option(4, "Random subnets to retrain beside the evolved one.", ge=0)
    ranked: int = option(7, "Further candidates to retrain, to test the ranking.", ge=0)
    retrain_epochs: int = option(3, "For each of those, from scratch.", ge=1)
    seeds: int = option(1, "How many times each is retrained.", ge=1)
    reuse: str | None = option(None, "The folder of an earlier search, whose supernet to take.")

    @property
    def budgets(self) -> dict[str, float]:
        return {name: most for name in ("parameters", "flops") if (most := getattr(self, name))}


@dataclasses.dataclass
class Search(TrainExperiment):
    """Its training keys are the supernet's and, but for their length, the retrained subnets'."""

    search: SearchConfig = dataclasses.field(default_factory=SearchConfig)

    def resolve(self) -> None:
        super().resolve()
        self.search.reuse = resolve_path(self.search.reuse)

    def of_supernet(self) -> TrainExperiment:
        keys = {name: value for name, value in vars(self).items() if name != "search"}
        return TrainExperiment(**copy.deepcopy(keys))

    def check(self) -> None:
        if self.model.name != "supernet" or self.user_code or self.pretrained or self.freeze:
            raise UserError(
                "A search trains model.name=supernet from scratch, with a built-in loss."
            )
        if not self.search.budgets:
            raise UserError("A search needs a budget. Set search.flops or search.parameters.")
        super().check()


AnyExperiment = KNNExperiment | TrainExperiment


@dataclasses.dataclass
class Audit(Inputs):
    pass
