"""The covariance of values and of derivatives, and a mean that is a sum of them.

With δ = v − v' between two points of warped inputs, q = δ'Mδ and M = diag(θ²) + R'R, two values have the covariance

    amplitude k(q)  +  Σ wᵢ exp(−(ψᵢ δᵢ)²/2)  +  trend v·v'  +  a constant,

and a derivative's is its derivative. Points are (d, points).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from uqbands.numerics.arrays import Array, Indices, Mask
from uqbands.numerics.compiled import compiled
from uqbands.numerics.kernels import GAUSSIAN, KERNELS, kernel, one_input_kernel
from uqbands.numerics.lanes import WIDTH, load, padded, store, total

CONSTANT_VARIANCE = 10.0  # outputs lie in [−1, 1]


def radial_derivatives(name: str, q: Array) -> tuple[Array, Array, Array, Array]:
    """Return k(q), then three functions of which each is −2 ∂/∂q of the one before."""
    if name == "gaussian":
        fall = np.exp(-np.minimum(q, 300) / 2)
        return fall, fall, fall, fall
    r = np.sqrt((5 if name == "matern52" else 3) * q + 1e-24)  # what is singular at zero is multiplied by zero
    fall = np.exp(-np.minimum(r, 150))
    if name == "matern52":
        return (1 + r + r * r / 3) * fall, 5 / 3 * (1 + r) * fall, 25 / 3 * fall, 125 / 3 * fall / r
    return (1 + r) * fall, 3 * fall, 9 * fall / r, 27 * (1 + r) * fall / r**3


class Entries(NamedTuple):
    """Some derivatives, input by input: each is along one of the `inputs`, at one of the `points`."""

    inputs: Indices
    points: Indices

    @classmethod
    def of(cls, known: Mask) -> Self:
        return cls(*known.nonzero())


@dataclass(frozen=True, eq=False)
class SlopeKernel:
    name: str
    amplitude: float
    inverse_lengthscales: Array
    directions: Array  # R, (directions, d)
    term_weights: Array
    term_inverse_lengthscales: Array
    trend: float

    @cached_property
    def metric(self) -> Array:
        return np.diag(self.inverse_lengthscales**2) + self.directions.T @ self.directions

    def radial(self, a: Array, b: Array) -> Array:
        """Return `radial_derivatives` between two sets of points, times the amplitude."""
        pulled = self.metric @ a
        norms = np.vecdot(a.T, pulled.T)[:, None] + np.vecdot(b.T, b.T @ self.metric)
        q = norms - 2 * pulled.T @ b
        q[q < 1e-14 * norms] = 0.0  # a square root would blow its rounding up
        return self.amplitude * np.array(radial_derivatives(self.name, q))

    def _term(self, axis: int, a: Array, b: Array) -> tuple[Array, Array, Array]:
        """Return one input's term, its derivative in b, and its derivative in both."""
        gaps, squared = a[:, None] - b, self.term_inverse_lengthscales[axis] ** 2
        term = self.term_weights[axis] * np.exp(-np.minimum(squared * gaps**2, 300) / 2)
        return term, squared * gaps * term, squared * (1 - squared * gaps**2) * term

    def of_values(self, v: Array) -> Array:
        found = self.radial(v, v)[0] + self.trend * v.T @ v + CONSTANT_VARIANCE
        for axis in np.flatnonzero(self.term_weights).tolist():
            found += self._term(axis, v[axis], v[axis])[0]
        return np.asarray(found)

    def fill(self, a: Array, rows: Entries, b: Array, columns: Entries, matrix: Array) -> None:
        """Fill in the covariances of the derivatives `rows` at a: with the `columns` at b, then with b's values.

        If the rows are the columns, most cells under the diagonal are skipped.
        """
        (_, slope, curvature, _), count = self.radial(a, b), len(columns.inputs)
        of_a, of_b = self.metric @ a, self.metric @ b
        for axis in np.unique(rows.inputs):
            start, end = rows.inputs.searchsorted([axis, axis + 1])
            here, first = rows.points[start:end], start if rows is columns else 0
            inputs, there = columns.inputs[first:], columns.points[first:]
            pulls = of_a[axis, here, None] - of_b[axis]  # of Mδ
            block = matrix[start:end, first:count]
            np.multiply(slope[here].take(there, axis=1), self.metric[axis, inputs], out=block)
            across = of_a.T[here].take(inputs, axis=1) - of_b[inputs, there]
            block -= across * (curvature[here] * pulls).take(there, axis=1)
            _, once, twice = self._term(axis, a[axis, here], b[axis])
            low, high = inputs.searchsorted([axis, axis + 1])
            block[:, low:high] += twice[:, there[low:high]] + self.trend
            matrix[start:end, count:] = self.trend * b[axis] - slope[here] * pulls - once


@dataclass(frozen=True, eq=False)
class Expansion:
    """A sum of covariances with the values and the derivatives at some sites, less its constant."""

    kernel: SlopeKernel
    sites: Array
    value_weights: Array
    slope_weights: Array  # (d, sites)

    @cached_property
    def _packed(self) -> _Packed:
        own = self.kernel
        root = np.vstack([np.diag(own.inverse_lengthscales), own.directions])
        weights = padded(self.value_weights), padded(self.slope_weights), padded(root @ self.slope_weights)
        terms = own.term_weights, own.term_inverse_lengthscales
        linear = own.trend * (self.sites @ self.value_weights + self.slope_weights.sum(axis=1))
        form = KERNELS.index(own.name), own.amplitude, own.inverse_lengthscales, np.ascontiguousarray(own.directions)
        return _Packed(*form, *terms, linear, padded(self.sites), padded(root @ self.sites), *weights)

    def __call__(self, v: Array) -> Array:
        values, scratch = np.empty(v.shape[1]), np.empty((len(self._packed.scaled_sites), WIDTH))
        _fill_values(self._packed, np.ascontiguousarray(v.T), values, scratch)
        return values

    def slopes(self, point: Array) -> Array:
        rows, columns = (Entries.of(np.ones(each.shape, bool)) for each in (point[:, None], self.sites))
        matrix = np.empty((len(point), self.sites.size + len(self.value_weights)))
        self.kernel.fill(point[:, None], rows, self.sites, columns, matrix)
        return matrix @ np.append(self.slope_weights, self.value_weights)


class _Packed(NamedTuple):
    """What is `scaled` was multiplied by θ and by R, one above the other."""

    kind: int
    amplitude: float
    inverse_lengthscales: Array
    directions: Array
    term_weights: Array
    term_inverse_lengthscales: Array
    linear: Array
    sites: Array
    scaled_sites: Array
    value_weights: Array
    slope_weights: Array
    scaled_weights: Array


@compiled
def _fill_values(own: _Packed, points: Array, values: Array, scaled: Array) -> None:
    """`points` is (points, d), and `scaled` is scratch."""
    inputs = len(own.linear)
    for p in range(len(points)):
        linear = 0.0
        for a in range(inputs):
            linear += own.linear[a] * points[p, a]
            store(scaled, (a, 0), own.inverse_lengthscales[a] * points[p, a])
        for row in range(len(own.directions)):
            projection = 0.0
            for a in range(inputs):
                projection += own.directions[row, a] * points[p, a]
            store(scaled, (inputs + row, 0), projection)
        sums = 0.0
        for j in range(0, len(own.value_weights), WIDTH):
            q, along, weights = 0.0, 0.0, load(own.value_weights, j)
            for row in range(len(scaled)):
                gap = load(scaled, (row, 0)) - load(own.scaled_sites, (row, j))
                q += gap * gap
                along += gap * load(own.scaled_weights, (row, j))
            k, slope = kernel(own.kind, q)
            sums += own.amplitude * (k * weights + slope * along)
            for a in range(inputs):
                if own.term_weights[a]:
                    psi, gap = own.term_inverse_lengthscales[a], points[p, a] - load(own.sites, (a, j))
                    term = own.term_weights[a] * one_input_kernel(GAUSSIAN, psi, gap)[0]
                    sums += term * (weights + psi * psi * gap * load(own.slope_weights, (a, j)))
        values[p] = linear + total(sums)
