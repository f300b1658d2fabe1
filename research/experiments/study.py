"""A study's config, and the runs that it stands for."""

import copy
import dataclasses
import itertools
import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from research.base.config import UnknownKeyError, as_dict, as_flag_text, override, settings
from research.base.errors import UserError, check_choice, listing
from research.experiments.analyses import ANALYSES
from research.experiments.configs import AnyExperiment, KNNExperiment, Search
from research.runs.scores import METRICS, label_of

SEED_KEYS = ("seed", "data.seed")  # Their values repeat a variant; they do not make a new one.
_LENGTHS = ("steps", "epochs")
MOST_RUNS = 20_000


@dataclasses.dataclass(frozen=True)
class Uniform:
    """A range to draw from, evenly or evenly in the logarithm. Whole ends give whole numbers."""

    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        if not (0 if self.log else -math.inf) < self.low < self.high < math.inf:
            raise UserError(f"{self} needs low below high, and both above 0 for log=True.")

    def draw(self, rng: np.random.Generator) -> float:
        whole = isinstance(self.low, int) and isinstance(self.high, int)
        ends = np.array([self.low, self.high + whole])
        value = np.exp(rng.uniform(*np.log(ends))) if self.log else rng.uniform(*ends)
        return math.floor(value) if whole else min(max(float(f"{value:.3g}"), self.low), self.high)


@dataclasses.dataclass(slots=True)
class Study:
    """Every variant, at every point of the grid and every draw, with every seed."""

    base: AnyExperiment
    # By name: the keys that differ from the base, or a whole experiment.
    variants: Mapping[str, Mapping[str, Any] | AnyExperiment] = dataclasses.field(
        default_factory=dict
    )
    grid: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    random: Mapping[str, Uniform | Sequence[Any]] = dataclasses.field(default_factory=dict)
    draws: int = 0
    seeds: Sequence[int] | None = None
    metric: str | None = None  # What ranks the variants. By default accuracy, or RMSE.
    baseline: str | None = None  # What differences are taken from. By default the first.
    chosen: str | None = None  # A label to test, in place of the best on validation.
    lesson: str | None = None  # Further measurements and figures, from `analyses/`.
    timed: bool = False  # Runs go one at a time, so that their seconds mean something.

    def variant(self, name: str) -> AnyExperiment:
        given = self.variants.get(name, {})
        if isinstance(given, AnyExperiment):
            return _copy(given)
        if not isinstance(given, Mapping):
            raise UserError(f"The variant {name!r} must be a dict of keys, or an experiment.")
        config = _copy(self.base)
        for key, value in _names_first(given):
            override(config, key, value)
        return config


class Member(NamedTuple):
    variant: str
    axes: dict[str, str]  # Its value on each axis that it has, other than the seeds.
    config: AnyExperiment

    @property
    def seed(self) -> int | None:
        """None where there is nothing random for it to drive."""
        return self.config.seed if _is_stepped(self.config) else None

    @property
    def columns(self) -> dict[str, str]:
        named = {"variant": self.variant} if self.variant else {}
        return named | self.axes or {"variant": "base"}

    @property
    def label(self) -> str:
        return label_of(self.columns)


def members_of(
    study: Study, overrides: Mapping[str, Any], axes: Mapping[str, Sequence[Any]]
) -> list[Member]:
    """The command line's `overrides` and `axes` take the place of the study's own.

    A key is set in the members in which it has an effect, and is a mistake only if none has it.
    """
    _check(study, overrides, axes)
    grid = {**study.grid, **({} if study.seeds is None else {"seed": study.seeds})}
    grid = {key: values for key, values in grid.items() if key not in overrides} | dict(axes)
    points = list(_points(study, grid, taken={*overrides, *axes}))
    cases = list(itertools.product(study.variants or [""], points))
    tried = [_with_keys(study.variant(name), {**overrides, **point}) for name, point in cases]
    # To a solver, a length meant for the others would be a cap that stops it short.
    stepped = any(_is_stepped(config) for config, _ in tried)
    found: dict[Any, Member] = {}
    unused = []
    for (name, point), (config, refusals) in zip(cases, tried, strict=True):
        given, idle = {**overrides, **point}, dict(config.unused_keys)
        if stepped and not _is_stepped(config):
            idle |= dict.fromkeys(_LENGTHS, "")
        if idle.keys() & given.keys():
            config, _ = _with_keys(
                study.variant(name), {k: v for k, v in given.items() if k not in idle}
            )
        unused.append(
            refusals
            | {
                k: UserError(f"{k} has no effect {idle[k]}, so it cannot be an axis.")
                for k in point
                if k in idle
            }
        )
        now = {setting.key: setting.value for setting in settings(config)}
        shown = {k: _text(now[k]) for k in point if k not in (*unused[-1], *SEED_KEYS)}
        member = Member(name, shown, config)
        if member.seed is None:
            config.seed = 0
        found.setdefault((name, *shown.items(), member.seed, config.data.seed), member)
    for key, refusal in unused[0].items():
        if all(key in others for others in unused):
            raise refusal
    _check_models_alike(study, overrides, cases, tried)
    members = list(found.values())
    _check_still_distinct(study, members)
    return _with_one_validation(members)


def partial_overrides(members: Sequence[Member], overrides: Mapping[str, Any]) -> list[str]:
    """A note for the table about each flag that only some variants have."""
    notes = []
    for key, value in overrides.items():
        having = {m.label: any(s.key == key for s in settings(m.config)) for m in members}
        if key.startswith("model.") and not all(having.values()):
            labels = listing([label for label, has in having.items() if has])
            notes.append(f"{key}={value} applies only to {labels}.")
    return notes


def _check_models_alike(
    study: Study,
    overrides: Mapping[str, Any],
    cases: Sequence[tuple[str, Any]],
    tried: Sequence[tuple[AnyExperiment, Mapping[str, UserError]]],
) -> None:
    """A flag that changes some networks of an ablation but not others would pass for its effect."""
    for (name, _), (config, refusals) in zip(cases, tried, strict=True):
        keys = [key for key in overrides if key.startswith("model.") and key in refusals]
        if not keys or isinstance(config, KNNExperiment) or config.model.is_linear:
            continue
        if config.model.module or isinstance(study.variants.get(name), Mapping):
            model = "has its own model.module" if config.model.module else f"is {config.model.name}"
            raise UserError(
                f"--config.{keys[0]} would change some variants but not "
                f"{name!r}, which {model} and lacks that key. Set it for each "
                "variant in the study's file."
            )


def _with_keys(
    config: AnyExperiment, keys: Mapping[str, Any]
) -> tuple[AnyExperiment, dict[str, UserError]]:
    """Also gives the refusal for each key that this config lacks."""
    refusals: dict[str, UserError] = {}
    for key, value in _names_first(keys):
        try:
            override(config, key, value)
        except UnknownKeyError as error:
            refusals[key] = error
    return config, refusals


def _is_stepped(config: AnyExperiment) -> bool:
    return not isinstance(config, KNNExperiment) and not config.optimizer.solves


def _check_still_distinct(study: Study, members: list[Member]) -> None:
    """Variants that are whole experiments do not say which keys are their point."""
    first: dict[str, Member] = {}
    for member in members:
        other = first.setdefault(str(as_dict(member.config)), member).variant
        if other != member.variant and as_dict(study.variant(other)) != as_dict(
            study.variant(member.variant)
        ):
            raise UserError(
                f"With these flags and axes, the variants {other!r} and {member.variant!r} are "
                "the same. Do not override or sweep the key in which they differ."
            )


def _check(study: Study, overrides: Mapping[str, Any], axes: Mapping[str, Sequence[Any]]) -> None:
    if not isinstance(study.base, AnyExperiment):
        raise UserError("A study's base must be a KNNExperiment or a TrainExperiment.")
    if any(isinstance(config, Search) for config in (study.base, *study.variants.values())):
        raise UserError("A search cannot be swept. Repeat it with other keys, or set search.seeds.")
    if bool(study.random) != (study.draws > 0):
        raise UserError("A study needs both `random` and `draws`, or neither.")
    if both := ({*study.grid} & {*study.random}) | ({*axes} & {*overrides}):
        raise UserError(f"{min(both)} is given twice. Keep one.")
    keys = {*study.grid, *study.random, *axes, *overrides}
    if keys >= {*_LENGTHS}:
        raise UserError("Give steps or epochs, not both.")
    keys |= {*_LENGTHS} if keys & {*_LENGTHS} else set()
    for name, own in study.variants.items():
        if isinstance(own, Mapping) and (both := keys & own.keys()):
            raise UserError(
                f"The variant {name!r} sets {min(both)}, so a flag or a sweep cannot override "
                "that key. Change it in a copy of the study's file."
            )
    seeds = {} if study.seeds is None else {"seeds": study.seeds}
    given: dict[str, Any] = {**seeds, **study.grid, **study.random, **axes}
    for key, values in given.items():
        if isinstance(values, Uniform) and key in study.random:
            continue
        if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
            raise UserError(f"{key} needs a list of one or more values, not {values!r}.")
        if any(map(callable, values)):
            raise UserError(
                f"The values of {key} are Python objects, which have no short labels. Put them in "
                "the study's `variants`, each under a name."
            )
    for what, value, choices in (
        ("metric", study.metric, METRICS),
        ("lesson", study.lesson, ANALYSES),
    ):
        if value is not None:
            check_choice(what, value, list(choices))


def _points(
    study: Study, grid: Mapping[str, Sequence[Any]], taken: set[str]
) -> Iterator[dict[str, Any]]:
    count = math.prod(map(len, grid.values())) * max(study.draws, 1) * max(len(study.variants), 1)
    if count > MOST_RUNS:
        raise UserError(f"That is {count:,} runs, and a study may have at most {MOST_RUNS:,}.")

    def draw(key: str, number: int) -> Any:
        """By key and number alone, so that more draws or more keys leave the others as they are."""
        rng, source = np.random.default_rng([number, zlib.crc32(key.encode())]), study.random[key]
        return (
            source.draw(rng)
            if isinstance(source, Uniform)
            else source[int(rng.integers(len(source)))]
        )

    for number in range(max(study.draws, 1)):
        drawn = {key: draw(key, number) for key in study.random if key not in taken}
        for values in itertools.product(*grid.values()):
            yield drawn | dict(zip(grid, values, strict=True))


def _with_one_validation(members: list[Member]) -> list[Member]:
    """Beside trained models or runs with a limit, k-NN is validated on the same cut."""
    neighbors = [member.config for member in members if isinstance(member.config, KNNExperiment)]
    limited = {bool(config.data.train_limit or config.data.shots) for config in neighbors}
    for config in neighbors if len(neighbors) < len(members) or len(limited) > 1 else ():
        if config.validation == "auto":
            config.validation = "split"
    return members


def _names_first(keys: Mapping[str, Any]) -> list[tuple[str, Any]]:
    return sorted(keys.items(), key=lambda item: item[0] not in ("model.name", "model.module"))


def _copy(config: AnyExperiment) -> AnyExperiment:
    """Modules and functions stay the same objects, by which runs share what is compiled."""
    return copy.deepcopy(
        config, {id(s.value): s.value for s in settings(config) if callable(s.value)}
    )


def _text(value: Any) -> str:
    text = as_flag_text(value)
    return text.removesuffix(".0") if isinstance(value, float) else text
