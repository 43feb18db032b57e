"""One fold's model of a field: a process for each mode, and a width that is a sum of squares.

With φₖ the modes, σₖ(x) their deviations, and eⱼ the error curve of run j when it is left out, the squared width is

    w₀ Σₖ σₖ² φₖ²  +  Σⱼ (w₁/n + w₂ a(x) nearⱼ/aⱼ + w₃ wideⱼ) eⱼ²  +  w₄ Σⱼ wideⱼ (yⱼ − μ)²
    +  w₅ a(x)  +  w₆ Σⱼ wideⱼ mean(eⱼ²)

where a = Σₖ σₖ², and near and wide are kernels on the predicted coefficients. So the band is wide where similar runs
erred or differ, as they do around a front, and that needs no mesh.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from uqbands.means.gp.average import Average
from uqbands.numerics.arrays import Array, Indices, Mask
from uqbands.protocols import Facts

from .curves import Curves

TERMS = 7
_CELLS_AT_ONCE = 2048
_NEAR, _WIDE = 2, 8  # a kernel's reach is the distance to the neighbour of this rank
_WHERE_CONSTANT = 1e-6  # of the terms that ignore the node, at one where no run differs


def cell_blocks(cells: int) -> Iterator[slice]:
    return (slice(start, start + _CELLS_AT_ONCE) for start in range(0, cells, _CELLS_AT_ONCE))


def centred(curves: Curves, rows: Indices, scales: Array, cells: slice | Indices) -> tuple[Array, Array, Array]:
    """Return some curves less their mean and in each component's unit, then that mean and those units."""
    values = curves.values[:, cells][rows]
    units = scales[np.arange(curves.values.shape[1])[cells] % len(scales)]
    centre = values[0] + (values - values[0]).mean(axis=0)  # exact at a constant node
    return (values - centre) / units, centre, units


class Tables(NamedTuple):
    """What a model needs of some cells. Each has a column a cell."""

    centre: Array
    units: Array
    modes: Array
    curves: Array
    squared_errors: Array
    floor: Array


class Situation(NamedTuple):
    """What a model needs of some points. Each has a row a point."""

    means: Array  # of the modes' coefficients
    variances: Array
    even: Array  # weights on the witnesses
    near: Array
    wide: Array

    def at(self, points: slice) -> Situation:
        return Situation._make(own[points] for own in self)


@dataclass(frozen=True, eq=False)
class FieldModel:
    """The modes are `projection @` the centred curves of the `witnesses`, which are some or all training runs."""

    witnesses: Indices
    scales: Array  # of each component
    projection: Array
    processes: tuple[Average, ...]
    gains: Array  # of each process's deviation
    left_out: Array  # (witnesses, modes): the coefficients as the other runs predict them
    spreads: Array  # aⱼ
    run_errors: Array  # mean(eⱼ²)
    weights: Array
    resisted: Indices  # the curves that were left out as bad

    def tables(self, curves: Curves, cells: slice | Indices) -> Tables:
        own, centre, units = centred(curves, self.witnesses, self.scales, cells)
        modes = self.projection @ own
        floor = np.where(own.any(axis=0), 1.0, _WHERE_CONSTANT)
        return Tables(centre, units, modes, own, (own - self.left_out @ modes) ** 2, floor)

    def situation(self, means: Array, stds: Array, unknown: Mask | None = None) -> Situation:
        """`unknown`, (points, witnesses), marks the witnesses that a point may not use."""
        distances, even = cdist(means, self.left_out, "sqeuclidean"), np.ones((len(means), len(self.witnesses)))
        if unknown is not None:
            distances[unknown], even[unknown] = np.inf, 0.0
        rising, count = np.sort(distances, axis=1), int(even.sum(axis=1).min(initial=even.shape[1]))
        kernels = [(1 + distances / (rising[:, [min(rank, count - 1)]] + 1e-100)) ** -3.0 for rank in (_NEAR, _WIDE)]
        shares = (own / own.sum(axis=1, keepdims=True) for own in (even, *kernels))
        return Situation(means, (self.gains * stds) ** 2, *shares)

    def moments(self, at: Situation, tables: Tables, weights: Array) -> tuple[Array, Array]:
        """Return the centred mean and the squared width under these `weights`, in the components' units."""
        mean, spread = at.means @ tables.modes, at.variances.sum(axis=1, keepdims=True)
        on_errors = weights[1] * at.even + weights[2] * spread * at.near / self.spreads + weights[3] * at.wide
        gaps = np.maximum(at.wide @ tables.curves**2 + mean * (mean - 2 * at.wide @ tables.curves), 0)
        anywhere = weights[5] * spread + weights[6] * at.wide @ self.run_errors[:, None] + 1e-24
        squares = weights[0] * at.variances @ tables.modes**2 + on_errors @ tables.squared_errors + weights[4] * gaps
        return mean, squares + anywhere * tables.floor

    def mean_and_width(self, at: Situation, tables: Tables) -> tuple[Array, Array]:
        mean, squares = self.moments(at, tables, self.weights)
        return tables.centre + tables.units * mean, tables.units * np.sqrt(squares)

    def describe(self) -> Facts:
        kernels = self.processes[0].describe().get("kernels", "none")
        return {"mean": f"a Gaussian process for each of {len(self.processes)} mode(s)", "first mode": kernels}
