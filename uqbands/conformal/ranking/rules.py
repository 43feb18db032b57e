"""Rules: from a promise and the calibration runs to the ranks that keep it. They know nothing of the models."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple, Protocol, Self

import numpy as np

from uqbands.numerics.arrays import Array, Indices, Mask

from .ranks import conformal_mass, fewest_scores, joint_scores, simultaneous_rank


class DensityRatio(Protocol):
    """The inputs' density in service over that of the design; infinite where the design has none."""

    def __call__(self, x: Array) -> Array: ...

    def could_have_drawn(self, x: Array, in_service: bool = False) -> bool:
        """Tell whether these inputs pass for a random sample of the design's law, or of that in service."""


class ScoredRuns(NamedTuple):
    """Each array has one entry for each run that has a score."""

    x: Array
    groups: Indices
    folds: Indices  # whose model gave the score
    shares: Array  # of its group, so that each calibration group weighs 1
    is_representative: Mask
    frequencies: Array | None  # its weight if the rows are independent, where that differs
    group_count: int
    one_model: bool  # whether all scores come from the same model
    have_units: bool  # whether scores are in their outputs' units

    @property
    def weightings(self) -> list[Array]:
        """Inputs alone cannot tell planned repeats from chance ones, so a band must hold under both readings."""
        return [self.shares] if self.frequencies is None else [self.shares, self.frequencies]

    @property
    def fold_sizes(self) -> Indices:
        """In groups."""
        sizes = np.bincount(self.folds[self.is_representative])
        return sizes[sizes > 0]

    def among(self, kept: Mask) -> ScoredRuns:
        """Return some of them, with each calibration group that has any weighing 1 again."""
        groups, calibrates = self.groups[kept], self.shares[kept] > 0
        # Rows in an order that is drawn at random, but for the representatives, which come first.
        order = np.lexsort((np.random.default_rng(0).random(len(groups)), ~self.is_representative[kept]))
        first = order[np.unique(groups[order], return_index=True)[1]]
        return self._replace(
            x=self.x[kept],
            groups=groups,
            folds=self.folds[kept],
            shares=calibrates / np.bincount(groups)[groups],
            is_representative=np.isin(np.arange(len(groups)), first) & calibrates,
            frequencies=None if self.frequencies is None else self.frequencies[kept],
            group_count=len(np.unique(groups[calibrates])),
        )


class Ranking(NamedTuple):
    """The bound is the lowest candidate that has a weight of `mass` at or under it.

    With `service`, `mass` is the share of the weight, that of the new point included (Tibshirani et al., 2019).
    """

    weights: Array
    mass: float
    service: DensityRatio | None = None


@dataclass(frozen=True)
class Rule(ABC):
    level: Fraction

    @abstractmethod
    def rankings(self, runs: ScoredRuns, scores: Array) -> list[Ranking]:
        """Return the rankings whose outermost bound keeps the promise. `scores` is (outputs, runs)."""

    def ranked(self, runs: ScoredRuns, scores: Array) -> Array:
        """Return the scores that each output's bounds are to rank."""
        return scores

    def nested_in_it(self, runs: ScoredRuns) -> Rule | None:
        """Return a rule of a lower level whose band might otherwise be the wider, since it ranks other scores."""
        return None

    def fewest_runs(self) -> int:
        return fewest_scores(self.level)

    def weightings(self, runs: ScoredRuns) -> list[Array]:
        """Return how likely a new run is to be like each of these."""
        return runs.weightings

    def shared_by(self, outputs: int) -> Self:
        """Return Bonferroni's rule for one of several outputs."""
        return replace(self, level=1 - (1 - self.level) / outputs)

    def worst_case(self, runs: ScoredRuns, proven: Callable[[float], float]) -> float:
        """Return the proven coverage, given what the calibration proves of one output at each level."""
        return proven(float(self.level))


@dataclass(frozen=True)
class Marginal(Rule):
    def rankings(self, runs: ScoredRuns, scores: Array) -> list[Ranking]:
        rankings = [Ranking(runs.shares, float(conformal_mass(self.level, runs.group_count)))]
        if runs.frequencies is not None:
            total = float(runs.frequencies.sum())
            rankings.append(Ranking(runs.frequencies, min(float(self.level) * (total + 1), total)))
        return rankings


@dataclass(frozen=True)
class WithConfidence(Rule):
    """The Beta law needs independent scores: one run of each group, or else the rows."""

    confidence: Fraction

    def rankings(self, runs: ScoredRuns, scores: Array) -> list[Ranking]:
        rank = conformal_mass(self.level, runs.group_count, self.confidence)
        rankings = [Ranking(runs.is_representative.astype(float), float(rank))]
        if runs.frequencies is not None:
            total = float(runs.frequencies.sum())
            count = max(int(total + 1e-9), 1)
            share = min(float(conformal_mass(self.level, count, self.confidence)) / count, 1.0)
            rankings.append(Ranking(runs.frequencies, total * share))
        return rankings

    def fewest_runs(self) -> int:
        return fewest_scores(self.level, self.confidence)

    def shared_by(self, outputs: int) -> Self:
        return replace(super().shared_by(outputs), confidence=1 - (1 - self.confidence) / outputs)


@dataclass(frozen=True)
class Weighted(Rule):
    service: DensityRatio

    def rankings(self, runs: ScoredRuns, scores: Array) -> list[Ranking]:
        return [Ranking(weights, float(self.level), self.service) for weights in self.weightings(runs)]

    def weightings(self, runs: ScoredRuns) -> list[Array]:
        ratios = self.service(runs.x)
        return [weights * ratios for weights in runs.weightings]


@dataclass(frozen=True)
class Simultaneous(Rule):
    """All outputs at once: by a shared rank, which uses their dependence, or else by Bonferroni's rule.

    With too few runs for those, a run's score is its largest over the outputs.
    """

    each: Rule
    outputs: int

    def _is_joint(self, runs: ScoredRuns) -> bool:
        return runs.group_count < self.each.shared_by(self.outputs).fewest_runs()

    def _at(self, level: Fraction) -> Simultaneous:
        return replace(self, level=level, each=replace(self.each, level=level))

    def nested_in_it(self, runs: ScoredRuns) -> Rule | None:
        """That is the rule of the highest level at which each output still ranks its own scores."""
        if not self._is_joint(runs):
            return None
        low, high = Fraction(0), self.level
        for _ in range(30):
            middle = (low + high) / 2
            low, high = (low, middle) if self._at(middle)._is_joint(runs) else (middle, high)
        return self._at(low) if low else None

    def _shares_a_rank(self, runs: ScoredRuns) -> bool:
        return isinstance(self.each, Marginal) and runs.frequencies is None and runs.group_count == len(runs.x)

    def ranked(self, runs: ScoredRuns, scores: Array) -> Array:
        if not self._is_joint(runs):
            return scores
        if not runs.have_units:
            return np.broadcast_to(scores.max(axis=0), scores.shape)
        if isinstance(self.each, WithConfidence):
            raise ValueError(
                f"with a confidence, ConstantWidth needs {self.each.shared_by(self.outputs).fewest_runs()} calibration "
                f"runs to cover {self.outputs} outputs at once, and there are {runs.group_count}: use another method"
            )
        return joint_scores(scores, runs.is_representative)

    def rankings(self, runs: ScoredRuns, scores: Array) -> list[Ranking]:
        if self._is_joint(runs):
            return self.each.rankings(runs, scores)
        if self._shares_a_rank(runs):
            return [Ranking(runs.shares, simultaneous_rank(scores, self.level, runs.one_model))]
        return self.each.shared_by(self.outputs).rankings(runs, scores)

    def fewest_runs(self) -> int:
        return self.each.fewest_runs()

    def weightings(self, runs: ScoredRuns) -> list[Array]:
        return self.each.weightings(runs)

    def worst_case(self, runs: ScoredRuns, proven: Callable[[float], float]) -> float:
        if runs.one_model or (self._is_joint(runs) and not runs.have_units):
            return proven(float(self.level))
        # A shared rank is no lower than each output's own; the union of their worst cases is what can be proved.
        each = self.each if self._shares_a_rank(runs) or self._is_joint(runs) else self.each.shared_by(self.outputs)
        return max(1 - self.outputs * (1 - each.worst_case(runs, proven)), 0.0)
