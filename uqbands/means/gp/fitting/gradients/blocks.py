"""The compiled loops of the composite likelihood, over inputs and pairs of points. Rows are padded.

Along one input, with t = (ψδ)² and e = w exp(−t/2), two derivatives have the covariance

    M k₁ − k₂ (Mδ)² + ψ² (1 − t) e + trend,

where k₁ and k₂ are `radial_derivatives`, and M and Mδ stand for that input's entries.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from uqbands.means.gp.expansion import SlopeKernel
from uqbands.numerics.arrays import Array
from uqbands.numerics.blas import LOWER, lauum
from uqbands.numerics.compiled import compiled, formula
from uqbands.numerics.elementary import decay
from uqbands.numerics.lanes import WIDTH, load, padded, store, total
from uqbands.numerics.linear import invert_root


class Pairs(NamedTuple):
    """A kernel between the points a and b. Those that are `pulled` were multiplied by M."""

    a: Array
    b: Array
    pulled_a: Array
    pulled_b: Array
    radial: Array
    diagonal: Array  # of M
    weights: Array
    squared: Array  # ψ²
    trend: float

    @classmethod
    def of(cls, kernel: SlopeKernel, a: Array, b: Array) -> Self:
        metric, a, b = kernel.metric, np.ascontiguousarray(a), padded(b)
        terms = kernel.term_weights, kernel.term_inverse_lengthscales**2
        return cls(a, b, metric @ a, metric @ b, kernel.radial(a, b), metric.diagonal().copy(), *terms, kernel.trend)

    def blocks(self) -> Array:
        """Return the sum of the terms, then each input's covariances of derivatives."""
        blocks = np.empty((1 + len(self.a), *self.radial.shape[1:]))
        blocks[0] = 0.0
        _fill_blocks(self, blocks)
        return blocks


@formula
def _pair(pairs: Pairs, axis: int, i: int, j: int) -> tuple[Any, Any, Any, Any]:
    """Return δ, Mδ, t and e."""
    gap = pairs.a[axis, i] - load(pairs.b, (axis, j))
    t = pairs.squared[axis] * gap * gap
    return gap, pairs.pulled_a[axis, i] - load(pairs.pulled_b, (axis, j)), t, pairs.weights[axis] * decay(t, 0.5)


@compiled
def _fill_blocks(pairs: Pairs, blocks: Array) -> None:
    for axis in range(len(pairs.a)):
        for i in range(blocks.shape[1]):
            for j in range(0, blocks.shape[2], WIDTH):
                _, pull, t, term = _pair(pairs, axis, i, j)
                radial = pairs.diagonal[axis] * load(pairs.radial, (1, i, j)) - pull * pull * load(
                    pairs.radial, (2, i, j)
                )
                store(blocks, (1 + axis, i, j), radial + pairs.squared[axis] * (1 - t) * term + pairs.trend)
                store(blocks, (0, i, j), load(blocks, (0, i, j)) + term)


@compiled
def invert_each(matrices: Array, pivots: Array) -> bool:
    """Invert symmetric matrices in place, and tell if all are definite. The `pivots` multiply to |K|^−½."""
    size = matrices.shape[1]
    for place in range(len(matrices)):
        matrix = matrices[place]
        if not invert_root(matrix, size):
            return False
        for i in range(size):
            pivots[place, i] = matrix[i, i]
        lauum(LOWER, size, matrix)
        for i in range(size):
            for j in range(i):
                matrix[i, j] = matrix[j, i]
            for j in range(size, matrix.shape[1]):
                matrix[i, j] = 0.0
    return True


class Sensitivities(NamedTuple):
    """The derivatives of the loss in what the blocks are made of."""

    radial: Array  # in k, k₁ and k₂
    pulls: Array  # in each point's Mv
    points: Array  # in v, through the terms
    diagonal: Array
    weights: Array  # in their logarithms, as are the next two
    inverse_lengthscales: Array
    trends: Array

    @classmethod
    def of(cls, pairs: Pairs, inverses: Array, weights: Array) -> Self:
        """∂loss/∂K is (K⁻¹ − αα')/2 for each block (Rasmussen and Williams, 2006, eq. 5.9)."""
        radial, weights = np.zeros((3, *inverses.shape[1:])), padded(weights)
        radial[0] = (inverses[0] - np.outer(weights[0, : inverses.shape[1]], weights[0])) / 2
        _add_sensitivities(
            pairs, inverses, weights, found := cls(radial, *np.empty((2, *pairs.a.shape)), *np.empty((4, len(pairs.a))))
        )
        return found


@compiled
def _add_sensitivities(pairs: Pairs, inverses: Array, weights: Array, found: Sensitivities) -> None:
    for axis in range(len(pairs.a)):
        squared, by_diagonal, by_weight, by_rate, by_trend = pairs.squared[axis], 0.0, 0.0, 0.0, 0.0
        for i in range(inverses.shape[1]):
            by_pull, by_point = 0.0, 0.0
            for j in range(0, inverses.shape[2], WIDTH):
                gap, pull, t, term = _pair(pairs, axis, i, j)
                by_cell = (load(inverses, (1 + axis, i, j)) - weights[1 + axis, i] * load(weights, (1 + axis, j))) / 2
                store(found.radial, (1, i, j), load(found.radial, (1, i, j)) + by_cell * pairs.diagonal[axis])
                store(found.radial, (2, i, j), load(found.radial, (2, i, j)) - by_cell * pull * pull)
                of_values, of_slopes = term * load(found.radial, (0, i, j)), term * squared * by_cell
                by_t = of_slopes * (t - 3) - of_values  # twice that
                by_pull += by_cell * pull * load(pairs.radial, (2, i, j))
                by_point += by_t * gap
                by_diagonal += by_cell * load(pairs.radial, (1, i, j))
                by_weight += of_values + of_slopes * (1 - t)
                by_rate += by_t * t + 2 * of_slopes * (1 - t)
                by_trend += by_cell
            found.pulls[axis, i], found.points[axis, i] = -4 * total(by_pull), 2 * squared * total(by_point)
        found.diagonal[axis], found.weights[axis] = total(by_diagonal), total(by_weight)
        found.inverse_lengthscales[axis], found.trends[axis] = total(by_rate), pairs.trend * total(by_trend)
