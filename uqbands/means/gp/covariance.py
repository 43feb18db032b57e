"""The covariance between two points v and v' of warped inputs, in units of the amplitude. With δ = v − v', it is

    radial:   k(Σ (θᵢ δᵢ)² + (Σ aᵢ δᵢ)²)  +  Σ wᵢ exp(−(ψᵢ δᵢ)²/2)  +  trend v·v'
    product:  Π (1 − wᵢ + wᵢ k((ψᵢ δᵢ)²))                        +  trend v·v'

where θ are the inverse lengthscales, a is the oblique direction, and each one-input term has a weight wᵢ and an inverse
lengthscale ψᵢ. A set of points is an array (d + 1, points), whose last row is the projection Σ aᵢ vᵢ.
"""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from uqbands.numerics.arrays import Array
from uqbands.numerics.compiled import compiled, formula, record_type
from uqbands.numerics.kernels import GAUSSIAN, kernel


@dataclass(frozen=True, eq=False)
class Axes:
    """How a process reads each input: every field is (d,). See `numerics.warps` for the first six."""

    asinh_scale: Array
    centre: Array
    scale: Array
    curvature: Array
    tangent_below: Array
    tangent_above: Array
    inverse_lengthscale: Array
    direction: Array
    term_inverse_lengthscale: Array
    term_weight: Array

    @classmethod
    def of(cls, records: np.ndarray) -> Self:
        return cls(**{name: records[name].copy() for name in AXIS_FIELDS})

    def records(self) -> np.ndarray:
        """Return them as compiled code takes them."""
        return np.array([getattr(self, name) for name in AXIS_FIELDS]).T.copy().view(AXIS)[:, 0]


AXIS_FIELDS = [field.name for field in fields(Axes)]
AXIS = record_type(AXIS_FIELDS)


@compiled
def fill_covariances(
    kind: int, product: bool, trend: float, axes: Any, a: Array, b: Array, matrix: Array, spare: Array
) -> None:
    """Fill `matrix`, flat for (points of a, points of b). It is quickest if b has many points.

    `spare` is left with what derivatives need: the radial kernel's slopes, or else the product.
    """
    rows, columns, last = a.shape[1], b.shape[1], len(axes)
    left, norms, table = np.empty((rows, last + 1)), np.zeros(columns), spare[: rows * columns].reshape(rows, columns)
    if trend:
        for i in range(rows):
            for axis in range(last + 1):
                left[i, axis] = trend * a[axis, i] if axis < last else 0.0
        np.dot(left, b, matrix[: rows * columns].reshape(rows, columns))
    for cell in range(0 if trend else rows * columns):
        matrix[cell] = 0.0

    if product:
        for cell in range(rows * columns):
            spare[cell] = 1.0
    else:  # q = |a|² − 2a·b + |b|², in the metric of the lengthscales
        for axis in range(last + 1):
            weight = axes[axis].inverse_lengthscale ** 2 if axis < last else 1.0
            for i in range(rows):
                left[i, axis] = -2 * weight * a[axis, i]
            for j in range(columns):
                norms[j] += weight * b[axis, j] * b[axis, j]
        np.dot(left, b, table)
        for i in range(rows):
            norm = 0.0
            for axis in range(last + 1):
                norm -= left[i, axis] * a[axis, i] / 2
            for j in range(columns):
                table[i, j] = abs(table[i, j] + norm + norms[j])
        for cell in range(rows * columns):
            k, spare[cell] = kernel(kind, spare[cell])
            matrix[cell] += k

    for axis in range(last):
        psi, weight = axes[axis].term_inverse_lengthscale, axes[axis].term_weight
        for i in range(rows if weight else 0):
            here, sums = psi * a[axis, i], matrix[i * columns : (i + 1) * columns]
            if not product:
                for j in range(columns):
                    z = here - psi * b[axis, j]
                    sums[j] += weight * kernel(GAUSSIAN, z * z)[0]
            elif kind == GAUSSIAN:  # known here, it needs no square root
                for j in range(columns):
                    z = here - psi * b[axis, j]
                    table[i, j] *= 1 - weight + weight * kernel(GAUSSIAN, z * z)[0]
            else:
                for j in range(columns):
                    z = here - psi * b[axis, j]
                    table[i, j] *= 1 - weight + weight * kernel(kind, z * z)[0]
    for cell in range(rows * columns if product else 0):
        matrix[cell] += spare[cell]


@formula
def prior_variance(product: bool, trend: float, axes: Any, points: Array, point: int) -> float:
    variance = 1.0
    for axis in range(len(axes)):
        variance += (0.0 if product else axes[axis].term_weight) + trend * points[axis, point] * points[axis, point]
    return variance


@compiled
def fill_slopes(
    kind: int,
    product: bool,
    trend: float,
    axes: Any,
    v: Array,
    support: Array,
    spare: Array,
    weights: Array,
    slopes: Array,
) -> None:
    """Fill `slopes`, (points, d), with the gradient of `Σⱼ weightⱼ k(v, supportⱼ)` at each point of v.

    `spare` is as `fill_covariances` left it for these two sets of points.
    """
    last, count, term_kind = len(axes), support.shape[1], kind if product else GAUSSIAN
    for i in range(v.shape[1]):
        left = spare[i * count : (i + 1) * count]
        for a in range(last):
            axis, here, projected, total = axes[a], v[a, i], v[last, i], 0.0
            theta, psi = axis.inverse_lengthscale, axis.term_inverse_lengthscale
            for j in range(count):
                radial = theta**2 * (here - support[a, j]) + axis.direction * (projected - support[last, j])
                total += weights[j] * (trend * support[a, j] - left[j] * radial)
            for j in range(count if axis.term_weight else 0):
                z = psi * (here - support[a, j])
                k, slope = kernel(term_kind, z * z)
                others = left[j] / (1 + axis.term_weight * (k - 1)) if product else 1.0
                total -= weights[j] * others * axis.term_weight * slope * psi * z
            slopes[i, a] = total
