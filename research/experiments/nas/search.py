"""An architecture search: train a supernet, evolve subnets in it, and retrain some as a study."""

import dataclasses
import math
from typing import Any

import numpy as np

from research.base import log, remote
from research.base.config import as_flag_text, settings
from research.base.csv_text import as_csv
from research.base.progress import progress
from research.experiments.configs import Search, TrainExperiment
from research.experiments.jobs import execute
from research.experiments.nas import evolution
from research.experiments.nas.evolution import Budgeted, Candidate
from research.experiments.setup import Setup
from research.experiments.shared import Datasets
from research.experiments.study import Study, members_of
from research.experiments.sweeps import sweep
from research.experiments.train import TrainJob
from research.models.config import ModelConfig
from research.models.space import Cost, Genome
from research.pretrained.exported import export
from research.pretrained.from_runs import read_run
from research.reports.comparison import Comparison
from research.runs import study_files
from research.runs.folder import RunFolder
from research.runs.workdir import Workdir
from research.training.coroutines import run_coroutines

_EVOLVED = "evolved"
_WINNER = '''"""The evolved subnet, with inherited weights. Unset `pretrained` to start afresh."""

from pathlib import Path

from research.base.config import override
from research.experiments.configs import TrainExperiment

KEYS = {{
{keys}}}


def get_config() -> TrainExperiment:
    config = TrainExperiment(pretrained=str(Path(__file__).with_name("winner.safetensors")))
    for key, value in KEYS.items():
        override(config, key, value)
    return config
'''


def dry_run(config: Search) -> str:
    job, within = _prepare(config, Datasets())
    costs = np.transpose([within.cost(genome) for genome in within.space.corners()])
    parameters, flops = (f"{own.min():,} to {own.max():,}" for own in costs)
    return f"{job.describe()}\nIts subnets have {parameters} parameters, and {flops} FLOPs."


def run(config: Search, destination: Workdir, final: bool) -> tuple[RunFolder, Comparison]:
    destination.check()
    config.resolve()
    destination = destination.inheriting(config)
    destination.apply_inherited(config)
    job, within = _prepare(config, datasets := Datasets())
    base, setup = job.first.config, job.first
    if earlier := config.search.reuse:
        RunFolder(remote.local(earlier) / "supernet").require_predictor()
    folder = sweep.join(config, destination)
    remote.push(folder.path)
    destination = dataclasses.replace(destination, workdir=str(folder.path), fresh=False)
    home = remote.local(earlier) if earlier else folder.path
    place = dataclasses.replace(destination, workdir=str(home / "supernet"))
    with place.claim(job.record) as supernet:
        if not supernet.finished:
            log.info(job.hardware)
            run_coroutines([execute(job, supernet, test=False)])
        scorer = _Scorer(setup, within, supernet)
        candidates = evolution.evolve(within, scorer, setup.rank, base.seed)
        picks = evolution.random_picks(within, candidates[0].genome, base.seed)
        drawn = [Candidate(g, -1, found) for g, found in zip(picks, scorer(picks), strict=True)]
        _write_winner(
            folder, scorer, _retrained(config, within, candidates[0].genome), candidates[0]
        )

    chosen = _to_retrain(within, candidates, drawn)
    variants = {label: _retrained(config, within, one.genome) for label, one in chosen.items()}
    seeds = range(base.seed, base.seed + config.search.seeds)
    study = Study(base, variants, seeds=seeds, metric=scorer.metric, chosen=_EVOLVED)
    study_files.write_output(folder, "candidates.csv", _table(within, candidates))
    artifacts = _artifacts(within, scorer.metric, candidates, chosen)
    request = sweep.SweepRequest(
        study, members_of(study, {}, {}), {}, final, drawn=("search", artifacts)
    )
    return sweep.run(request, destination, datasets, folder)


def _prepare(config: Search, datasets: Datasets) -> tuple[TrainJob, Budgeted]:
    config.resolve()
    base = config.of_supernet()
    job = TrainJob(base, datasets.get(base), {}, member="supernet", alone=True)
    setup = job.first
    space = setup.model.space()
    within = Budgeted(space, config.search, setup.train.store.shape, setup.summary.output[0])
    within.cheapest()
    return job, within


class _Scorer:
    """Validation scores from the supernet's weights. Each generation's are kept, to resume from."""

    def __init__(self, setup: Setup, within: Budgeted, folder: RunFolder) -> None:
        self.setup, self.within, self.folder, self.loaded = setup, within, folder, read_run(folder)
        self.metric = setup.metric if setup.data.class_names else "rmse"
        self._kept = study_files.read_measurements(folder)

    def __call__(self, genomes: list[Genome]) -> list[dict[str, float]]:
        setup, names = self.setup, [self.within.name(genome) for genome in genomes]
        runner, validation = setup.runner(), setup.shared.hold_out()[1]
        unknown = {
            n: genome for n, genome in zip(names, genomes, strict=True) if n not in self._kept
        }
        if unknown:
            variables = runner.place(self.loaded.variables)
            with progress(f"Scoring subnets, after {len(self._kept):,}", len(unknown)) as advance:
                for name, genome in unknown.items():
                    choice = {"choice": {"genome": genome.astype(np.int32)}}
                    scores = setup.score(validation, variables | choice).metrics
                    self._kept[name] = {key: scores[key] for key in (self.metric, "loss")}
                    advance(1)
            study_files.write_measurements(self.folder, self._kept)
            remote.push(self.folder.path)
        return [self._kept[name] for name in names]


def _retrained(config: Search, within: Budgeted, genome: Genome) -> TrainExperiment:
    own = config.of_supernet()
    own.model = ModelConfig("subnet", **within.space.keys(genome))
    own.epochs = config.search.retrain_epochs
    return own


def _to_retrain(
    within: Budgeted, candidates: list[Candidate], drawn: list[Candidate]
) -> dict[str, Candidate]:
    """Those that test the ranking are spread from the best score to the worst."""
    chosen = {_EVOLVED: candidates[0]} | {f"random {n}": one for n, one in enumerate(drawn, 1)}
    taken = {within.name(one.genome) for one in chosen.values()}
    places = np.linspace(0, len(candidates) - 1, 1 + within.config.ranked).round().astype(int)
    others = {f"candidate {place + 1}": candidates[place] for place in places}
    return chosen | {k: one for k, one in others.items() if within.name(one.genome) not in taken}


def _write_winner(
    folder: RunFolder, scorer: _Scorer, config: TrainExperiment, best: Candidate
) -> None:
    supernet = scorer.loaded
    params = supernet.model.inherited(supernet.variables["params"], best.genome)
    subnet = dataclasses.replace(supernet, architecture=config.model, variables={"params": params})
    export(subnet, folder.path / "winner.safetensors")
    usual = {key: value for key, value, *_ in settings(TrainExperiment())}
    keys = [(k, v) for k, v, *_ in settings(config) if k not in usual or usual[k] != v]
    lines = "".join(f"    {key!r}: {value!r},\n" for key, value in keys)
    study_files.write_output(folder, "winner.py", _WINNER.format(keys=lines))
    cost = scorer.within.cost(best.genome)
    log.info(
        f"Evolved {cost.parameters:,} parameters and {cost.flops:,} FLOPs: {folder.path}/winner.py"
    )


def _table(within: Budgeted, candidates: list[Candidate]) -> str:
    rows = [
        {"candidate": number, "generation": one.generation, **one.scores}
        | within.cost(one.genome)._asdict()
        | {key: as_flag_text(value) for key, value in within.space.keys(one.genome).items()}
        for number, one in enumerate(candidates, 1)
    ]
    return as_csv([[*rows[0]], *([*row.values()] for row in rows)])


def _artifacts(
    within: Budgeted, metric: str, candidates: list[Candidate], chosen: dict[str, Candidate]
) -> dict[str, Any]:
    return {
        "metric": metric,
        "costs": [within.cost(one.genome) for one in candidates],
        "scores": [one.scores[metric] for one in candidates],
        "generations": [one.generation for one in candidates],
        "budgets": [within.config.budgets.get(name, math.nan) for name in Cost._fields],
        "retrained": list(chosen),
        "inherited": [one.scores[metric] for one in chosen.values()],
    }
