"""Runs as a Gaussian process sees them: scaled to [−1, 1], with one point for each group of equal inputs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from uqbands.numerics.arrays import Array, Indices
from uqbands.numerics.scaling import InputScaling, snapped
from uqbands.protocols import Runs


@dataclass(frozen=True, eq=False)
class Observations:
    scaling: InputScaling
    centre: float
    scale: float
    u: Array  # one row a group
    y: Array  # one value a run
    groups: Indices
    precisions: Array  # of each run's noise, relative to the others'

    @classmethod
    def of(cls, runs: Runs) -> Self:
        scaling, scale = InputScaling.box(runs.x), float(np.ptp(runs.y)) / 2
        centre, first = float(runs.y.min()) + scale, np.unique(runs.groups, return_index=True)[1]
        u, y = snapped(scaling(runs.x[first])), snapped((runs.y - centre) / scale)
        return cls(scaling, centre, scale, u, y, runs.groups, np.ones(len(y)))

    @cached_property
    def sizes(self) -> Array:
        """How many runs of typical noise each group is worth."""
        return np.asarray(np.bincount(self.groups, self.precisions), float)

    def averages(self, values: Array) -> Array:
        return np.bincount(self.groups, self.precisions * values) / self.sizes

    def subsample(self, count: int, seed: int) -> Self:
        if count >= len(self.u):
            return self
        kept = np.sort(np.random.default_rng(seed).permutation(len(self.u))[:count])
        rows = np.isin(self.groups, kept)
        groups = np.searchsorted(kept, self.groups[rows])
        return replace(self, u=self.u[kept], y=self.y[rows], groups=groups, precisions=self.precisions[rows])
