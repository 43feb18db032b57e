"""The covariance between two points v and v' of warped inputs, in units of the amplitude. With δ = v − v', it is

    radial:   k(Σ (θᵢ δᵢ)² + (Σ aᵢ δᵢ)²)  +  Σ wᵢ exp(−(ψᵢ δᵢ)²/2)  +  trend v·v'
    product:  Π (1 − wᵢ + wᵢ k((ψᵢ δᵢ)²))                        +  trend v·v'

where θ are the inverse lengthscales, a is the oblique direction, and each one-input term has a weight wᵢ and an inverse
lengthscale ψᵢ. A set of points is a padded array (d + 1, points), whose last row is the projection Σ aᵢ vᵢ.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from uqbands.numerics.arrays import Array
from uqbands.numerics.compiled import compiled, formula, record_type
from uqbands.numerics.kernels import GAUSSIAN, kernel, one_input_kernel
from uqbands.numerics.lanes import HEIGHT, WIDTH, load, load_column, load_one, load_tile, store, total
from uqbands.numerics.linear import products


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
        return cls(*np.frombuffer(records).reshape(-1, len(AXIS_FIELDS)).T.copy())

    @cached_property
    def records(self) -> np.ndarray:
        """As compiled code takes them."""
        return np.frombuffer(np.array([getattr(self, name) for name in AXIS_FIELDS]).T.ravel(), AXIS)


AXIS_FIELDS = [field.name for field in fields(Axes)]
AXIS = record_type(AXIS_FIELDS)
NO_SPARE = np.empty((0, 0))


@compiled
def fill_covariances(
    kind: int, product: bool, axes: Any, a: Array, rows: int, b: Array, matrix: Array, spare: Array, scratch: Array
) -> None:
    """Fill `matrix` with those of the first `rows` points of a and all of b, without the trend.

    If b is a, cells under the diagonal are skipped. `spare`, unless it is empty, is left with what derivatives
    need: the radial kernel's slopes, or else the product. `scratch` has d + 3 rows, as long as those of a and of b.
    """
    last, of_a, of_b = len(axes), len(axes) + 1, len(axes) + 2
    for i in range(0, 0 if product else rows, WIDTH):  # q = |a|² − 2a·b + |b|², in the metric of the lengthscales
        store(scratch, (of_a, i), _squared_norms(axes, a, i))
        for axis in range(last + 1):
            theta = axes[axis].inverse_lengthscale if axis < last else 1.0
            store(scratch, (axis, i), -2 * theta * theta * load(a, (axis, i)))
    for j in range(0, 0 if product else b.shape[1], WIDTH):
        store(scratch, (of_b, j), _squared_norms(axes, b, j))

    for i in range(0, rows, HEIGHT):
        first = i - i % WIDTH if a is b else 0
        for j in range(first, b.shape[1], WIDTH):
            if product:
                for row in range(i, i + HEIGHT):
                    store(matrix, (row, j), 1.0)
            else:
                norms = load_column(scratch, (of_a, i)) + load(scratch, (of_b, j))
                store(matrix, (i, j), abs(norms + products(scratch, i, b, j, last + 1)))
        if rows == 1:  # a whole tile would take twice as long
            _apply_kernels(kind, product, axes, a, i, b, first, matrix, spare, load, load_one)
        else:
            _apply_kernels(kind, product, axes, a, i, b, first, matrix, spare, load_tile, load_column)


@formula
def _squared_norms(axes: Any, points: Array, start: int) -> Any:
    point = load(points, (len(axes), start))
    norms = point * point
    for axis in range(len(axes)):
        point = axes[axis].inverse_lengthscale * load(points, (axis, start))
        norms += point * point
    return norms


@formula
def _apply_kernels(
    kind: int,
    product: bool,
    axes: Any,
    a: Array,
    i: int,
    b: Array,
    first: int,
    matrix: Array,
    spare: Array,
    load_cells: Any,
    load_points: Any,
) -> None:
    """Finish a row or a tile's rows of `matrix`, which hold q, or 1 for a product."""
    for j in range(first, 0 if product else b.shape[1], WIDTH):
        k, slope = kernel(kind, load_cells(matrix, (i, j)))
        store(matrix, (i, j), k)
        if len(spare):
            store(spare, (i, j), slope)
    for axis in range(len(axes)):
        psi, weight = axes[axis].term_inverse_lengthscale, axes[axis].term_weight
        for j in range(first, b.shape[1] if weight else 0, WIDTH):
            k = one_input_kernel(kind if product else GAUSSIAN, psi, load_points(a, (axis, i)) - load(b, (axis, j)))[0]
            if product:
                store(matrix, (i, j), load_cells(matrix, (i, j)) * (1 - weight + weight * k))
            else:
                store(matrix, (i, j), load_cells(matrix, (i, j)) + weight * k)
    for j in range(first, b.shape[1] if product and len(spare) else 0, WIDTH):
        store(spare, (i, j), load_cells(matrix, (i, j)))


@formula
def add_trend(trend: float, a: Array, rows: int, b: Array, matrix: Array) -> None:
    for i in range(0, rows if trend and len(a) > 1 else 0, HEIGHT):
        for j in range(i - i % WIDTH if a is b else 0, b.shape[1], WIDTH):
            store(matrix, (i, j), load_tile(matrix, (i, j)) + trend * products(a, i, b, j, len(a) - 1))


@formula
def prior_variance(product: bool, trend: float, axes: Any, points: Array, start: int) -> Any:
    """Return that of the lanes of points from `start`."""
    variance = 1.0
    for axis in range(len(axes)):
        point = load(points, (axis, start))
        variance += (0.0 if product else axes[axis].term_weight) + trend * point * point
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
    """Fill `slopes`, (points, d), with the gradient of `Σⱼ weightⱼ k(v, supportⱼ)` at the first points of v.

    `spare` is as `fill_covariances` left it for these two sets of points.
    """
    last, term_kind = len(axes), kind if product else GAUSSIAN
    for i in range(len(slopes)):
        for a in range(last):
            axis, sums = axes[a], 0.0
            theta, psi = axis.inverse_lengthscale, axis.term_inverse_lengthscale
            for j in range(0, support.shape[1], WIDTH):
                point, left = load(support, (a, j)), load(spare, (i, j))
                radial = theta * theta * (v[a, i] - point) + axis.direction * (v[last, i] - load(support, (last, j)))
                change = trend * point - left * radial
                if axis.term_weight:
                    k, slope = one_input_kernel(term_kind, psi, v[a, i] - point)
                    others = left / (1 + axis.term_weight * (k - 1)) if product else 1.0
                    change -= others * axis.term_weight * slope * psi * psi * (v[a, i] - point)
                sums += load(weights, j) * change
            slopes[i, a] = total(sums)
