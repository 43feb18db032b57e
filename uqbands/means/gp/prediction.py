"""The compiled pass over a stack of processes.

With k a point's covariances with the support points, a member's warped mean is `constant + k·weights`, and its variance

    amplitude · (k(v, v) − |Tk|² + (c₀ − k·c)² + noise),

where T is its whitening and (c, c₀) allow for the unknown constant. The warp is undone to first order, since its exact
image would blow rare large errors up. An average's variance adds its members' disagreement to their own.
"""

from math import hypot, sqrt
from typing import Any, NamedTuple, Self

import numpy as np

from uqbands.numerics.arrays import Array, Indices
from uqbands.numerics.blas import AS_IS, LEFT, LOWER, NON_UNIT, TRANSPOSED, UPPER, gemv, trmm, trmv
from uqbands.numerics.compiled import compiled, formula
from uqbands.numerics.lanes import WIDTH, at_least, load, padded_size, store, total
from uqbands.numerics.warps import saturated, scaled_input, unwarped, warped_input

from .covariance import add_trend, fill_covariances, fill_slopes, prior_variance
from .posterior import fill_warped

_NUMBERS = ["trend", "constant", "amplitude", "noise", "weight", "variance_weight"]
_PLACES = ["kind", "model", "factor", "size"]
MEMBER = np.dtype(
    [*((name, float) for name in _NUMBERS), *((name, np.intp) for name in _PLACES), ("product", bool)], align=True
)

# Points at a time. A few of them stay in a core's cache. A large triangle fits in none, and is read once a block.
_BLOCK, _LARGE_BLOCK, _LARGE = 128, 256, 500


class Packed(NamedTuple):
    """Each array has a row for each member."""

    members: Any
    warps: Any
    columns: Indices
    axes: Any
    support: Array
    weights: Array
    slopes: Array  # of the trend's part of the mean


class Factors(NamedTuple):
    """For the members whose variance counts. Two share a square: the first's T' above, the second's T a row lower."""

    squares: Array
    constants: Array  # K⁻¹1/√(1'K⁻¹1), then 1/√(1'K⁻¹1)


class Workspace(NamedTuple):
    points: Array
    cross: Array  # a row for each point
    spare: Array
    scratch: Array
    sums: Array

    @classmethod
    def of(cls, packed: Packed, count: int, has_spare: bool = False) -> Self:
        _, rows, size = packed.support.shape
        block = min(padded_size(count), _LARGE_BLOCK if size > _LARGE else _BLOCK)
        cross, spare = np.empty((block, size)), np.empty((block * has_spare, size))
        return cls(np.empty((rows, block)), cross, spare, np.empty((rows + 2, max(block, size))), np.zeros((4, block)))


@formula
def _triangle(squares: Array, factor: int) -> tuple[Array, int, int, int]:
    """Return a member's whitening, with BLAS's names for its triangle and for what makes T and T' of it."""
    is_second = factor % 2
    return (
        squares[factor // 2, is_second:],
        UPPER if is_second else LOWER,
        TRANSPOSED if is_second else AS_IS,
        AS_IS if is_second else TRANSPOSED,
    )


@compiled
def fill_predictions(packed: Packed, factors: Factors, x: Array, count: int, moments: Array, room: Workspace) -> None:
    """Fill `moments`, (2, models, points), with the means and, given any `factors`, the standard deviations.

    `x` is (inputs, points), and holds `count` of them.
    """
    (members, warps, columns, axes, support, weights, slopes), (squares, constants) = packed, factors
    points, cross, spare, scratch, sums = room
    means, unknowns, explained, leaders, block = sums[0], sums[1], sums[2], sums[3], len(cross)
    for start in range(0, count, block):
        rows = count - start if count - start < block else block
        for place in range(len(members)):
            member, member_axes, member_support = members[place], axes[place], support[place]
            size, varies = member.size, len(squares) > 0 and member.variance_weight > 0
            fill_warped(member_axes, columns[place], x, start, rows, points)
            fill_covariances(
                member.kind, member.product, member_axes, points, rows, member_support, cross, spare, scratch
            )
            for p in range(0, rows, WIDTH):
                mean = member.constant
                for a in range(len(member_axes) if member.trend else 0):
                    mean += slopes[place, a] * load(points, (a, p))
                store(means, p, mean)
            gemv(TRANSPOSED, cross.shape[1], rows, 1.0, cross, weights[place], 1.0, means)

            if varies:
                add_trend(member.trend, points, rows, member_support, cross)
                gemv(TRANSPOSED, cross.shape[1], rows, 1.0, cross, constants[member.factor], 0.0, unknowns)
                triangle, part, as_whitening, _ = _triangle(squares, member.factor)
                if count == 1:
                    trmv(part, as_whitening, NON_UNIT, size, triangle, cross[0])
                else:
                    trmm(LEFT, part, as_whitening, NON_UNIT, size, rows, 1.0, triangle, cross)
                for p in range(rows):
                    for j in range(size, cross.shape[1]):
                        cross[p, j] = 0.0
                    lengths = 0.0
                    for j in range(0, size, WIDTH):
                        whitened = load(cross, (p, j))
                        lengths += whitened * whitened
                    explained[p] = total(lengths)

            # Sums are taken from the leading member's mean, or a large one would swallow their spread.
            leads = place == 0 or members[place - 1].model != member.model
            ends = place == len(members) - 1 or members[place + 1].model != member.model
            for p in range(0, rows, WIDTH):
                y, slope, _ = unwarped(load(means, p), warps[place])
                y = saturated(y, warps[place])[0]
                of_mean, of_std = (0, member.model, start + p), (1, member.model, start + p)
                if leads:
                    store(leaders, p, y)
                gap = y - load(leaders, p)
                shift = member.weight * gap + (0.0 if leads else load(moments, of_mean))
                square = member.weight * gap * gap + (0.0 if leads else load(moments, of_std))
                if varies:
                    unknown = constants[member.factor, -1] - load(unknowns, p)
                    prior = prior_variance(member.product, member.trend, member_axes, points, p)
                    left = at_least(prior - load(explained, p) + unknown * unknown, 0.0)
                    square += member.variance_weight * member.amplitude * (left + member.noise) * slope * slope
                store(moments, of_mean, shift + load(leaders, p) if ends else shift)
                store(moments, of_std, sqrt(abs(square - shift * shift)) if ends else square)


@compiled
def add_gradients(
    packed: Packed, factors: Factors, x: Array, mean: float, gradients: Array, slopes: Array, room: Workspace
) -> float:
    """Add the gradients of these members' `mean` and of their variance at the first point of `x` to `gradients`.

    Return the members' average gap from `mean`. `slopes`, (2, 1, d), is scratch.
    """
    (members, warps, columns, axes, support, weights, _), (squares, constants) = packed, factors
    point, cross, spare, scratch, _ = room
    pulls, of_mean, of_variance = cross[0], slopes[0], slopes[1]
    gap, one = 0.0, len(of_mean)  # for a literal, Numba would compile each callee again
    for place in range(len(members)):
        member, member_axes, member_support = members[place], axes[place], support[place]
        kind, product, trend, size = member.kind, member.product, member.trend, member.size
        fill_warped(member_axes, columns[place], x, one - 1, one, point)
        fill_covariances(kind, product, member_axes, point, one, member_support, cross, spare, scratch)
        add_trend(trend, point, one, member_support, cross)
        fill_slopes(kind, product, trend, member_axes, point, member_support, spare, weights[place], of_mean)
        z = member.constant
        for i in range(size):
            z += weights[place, i] * cross[0, i]
        free, slope, growth = unwarped(z, warps[place])
        y, kept = saturated(free, warps[place])
        gap += member.weight * (y - mean)

        left, factor = 0.0, 0.0
        if len(squares) and member.variance_weight:  # it changes by −2 pulls·∂k, with pulls = T'Tk + (c₀ − k·c) c
            unknown = constants[member.factor, -1]
            for i in range(size):
                unknown -= constants[member.factor, i] * cross[0, i]
            triangle, part, as_whitening, as_transpose = _triangle(squares, member.factor)
            trmv(part, as_whitening, NON_UNIT, size, triangle, pulls)
            store(scratch, (0, 0), prior_variance(product, trend, member_axes, point, 0))
            left = scratch[0, 0] + unknown * unknown
            for i in range(size):
                left -= pulls[i] * pulls[i]
            trmv(part, as_transpose, NON_UNIT, size, triangle, pulls)
            for i in range(len(pulls)):
                pulls[i] = pulls[i] + unknown * constants[member.factor, i] if i < size else 0.0
            fill_slopes(kind, product, trend, member_axes, point, member_support, spare, pulls, of_variance)
            factor = 2 * member.variance_weight * member.amplitude * slope * slope

        for a in range(len(member_axes)):
            axis, column = member_axes[a], columns[place, a]
            run = hypot(x[column, 0], axis.asinh_scale) if axis.asinh_scale else 1.0
            stretch = warped_input(scaled_input(x[column, 0], axis), axis)[1] / (run * axis.scale)
            change = member.weight * kept * slope * of_mean[0, a]
            direct = trend * point[a, 0] - of_variance[0, a] if left > 0 else 0.0
            by_warp = (at_least(left, 0.0) + member.noise) * growth * of_mean[0, a]
            gradients[0, column] += change * stretch
            gradients[1, column] += (2 * (y - mean) * change + factor * (direct + by_warp)) * stretch
    return gap
