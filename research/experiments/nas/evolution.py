"""Evolving subnets under a budget, as AutoFormer does."""

import dataclasses
import itertools
from collections.abc import Callable, Container, Iterator
from typing import Any, NamedTuple

import numpy as np

from research.base.errors import UserError
from research.experiments.configs import SearchConfig
from research.models.space import Cost, Genome, Space

_MUTATED = 0.2  # The chance for each gene.
_PARENTS = 0.2  # Their share of a population.
_TRIES = 50  # For each subnet that is wanted, before a space counts as used up.
_SWEEPS = 5  # Changes to each gene between two random subnets.
_NEAR = 0.9  # A random pick should take this share of what the evolved subnet does.


class Candidate(NamedTuple):
    genome: Genome
    generation: int  # 0 for those drawn at random.
    scores: dict[str, float]


@dataclasses.dataclass(frozen=True)
class Budgeted:
    """The part of a space that is within the budget."""

    space: Space
    config: SearchConfig
    image: tuple[int, ...]
    outputs: int

    def cost(self, genome: Genome) -> Cost:
        return self.space.cost(genome, self.image, self.outputs)

    def share(self, genome: Genome) -> float:
        """Of the budget that it comes nearest to."""
        cost = self.cost(genome)._asdict()
        return max(cost[name] / most for name, most in self.config.budgets.items())

    def name(self, genome: Genome) -> str:
        """Equal for genomes that differ only past their depth."""
        return str(self.space.keys(genome))

    def cheapest(self) -> Genome:
        genome = min(self.space.corners(), key=self.share)
        if self.share(genome) > 1:
            cost, budgets = self.cost(genome), self.config.budgets
            asked = " and ".join(f"search.{name}={most:,.0f}" for name, most in budgets.items())
            raise UserError(
                f"No subnet meets {asked}. The nearest has {cost.parameters:,} parameters and "
                f"{cost.flops:,} FLOPs. Raise the budget, or give the model smaller choices."
            )
        return genome

    def at_random(self, rng: np.random.Generator) -> Iterator[Genome]:
        """By a walk that stays within the budget, so it is even and quick however tight that is."""
        genome, sizes = self.cheapest(), self.space.gene_sizes()
        while True:
            for gene in rng.integers(len(sizes), size=_SWEEPS * len(sizes)):
                moved = genome.copy()
                moved[gene] = rng.integers(sizes[gene])
                genome = moved if self.share(moved) <= 1 else genome
            yield genome

    def offspring(self, parents: list[Genome], rng: np.random.Generator) -> Iterator[Genome]:
        """A mutation and a crossover in turn."""
        sizes = self.space.gene_sizes()
        while True:
            first, second, third = rng.choice(parents, 3)
            yield np.where(rng.random(len(sizes)) < _MUTATED, rng.integers(sizes), first)
            yield np.where(rng.random(len(sizes)) < 0.5, second, third)

    def new(
        self, genomes: Iterator[Genome], count: int, known: Container[str]
    ) -> dict[str, Genome]:
        """Up to `count` distinct subnets by name, that are within the budget."""
        found: dict[str, Genome] = {}
        for genome in itertools.islice(genomes, _TRIES * count):
            if self.share(genome) <= 1 and (name := self.name(genome)) not in known:
                found[name] = genome
            if len(found) == count:
                break
        return found


def evolve(
    within: Budgeted,
    score: Callable[[list[Genome]], list[dict[str, float]]],
    rank: Callable[[dict[str, float]], Any],
    seed: int,
) -> list[Candidate]:
    """Every subnet that was scored, best first."""
    rng, config = np.random.default_rng([seed, 0]), within.config
    found: dict[str, Candidate] = {}
    genomes, best = within.at_random(rng), []
    for generation in range(1 + config.generations):
        fresh = within.new(genomes, config.population, found)
        for (name, genome), scores in zip(fresh.items(), score([*fresh.values()]), strict=True):
            found[name] = Candidate(genome, generation, scores)
        best = sorted(found.values(), key=lambda one: rank(one.scores), reverse=True)
        parents = best[: max(2, round(_PARENTS * config.population))]
        genomes = within.offspring([parent.genome for parent in parents], rng)
    return best


def random_picks(within: Budgeted, evolved: Genome, seed: int) -> list[Genome]:
    """Cheap subnets would be too easy to beat. If too few are near, the costliest will do."""
    count, enough = within.config.random_picks, _NEAR * within.share(evolved)
    walk = itertools.islice(within.at_random(np.random.default_rng([seed, 1])), _TRIES * count)
    drawn = within.new(walk, _TRIES * count, {within.name(evolved)}).values()
    return sorted(drawn, key=lambda genome: -min(within.share(genome), enough))[:count]
