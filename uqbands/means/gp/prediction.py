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
from uqbands.numerics.compiled import compiled, formula
from uqbands.numerics.lanes import HEIGHT, WIDTH, at_least, load, load_tile, padded_size, store, total
from uqbands.numerics.linear import dot, products
from uqbands.numerics.warps import saturated, scaled_input, unwarped, warped_input

from .covariance import add_trend, fill_covariances, fill_slopes, prior_variance
from .posterior import fill_warped

_NUMBERS = ["trend", "constant", "amplitude", "noise", "weight", "variance_weight"]
_PLACES = ["kind", "model", "factor"]
MEMBER = np.dtype(
    [*((name, float) for name in _NUMBERS), *((name, np.intp) for name in _PLACES), ("product", bool)], align=True
)

_BLOCK = 64  # points at a time, whose covariances stay in a core's cache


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
    """Each array has a row for each member whose variance counts."""

    triangles: Array  # T', as panels of `WIDTH` columns under one another, each down to its diagonal
    constants: Array  # K⁻¹1/√(1'K⁻¹1), then 1/√(1'K⁻¹1)


class Workspace(NamedTuple):
    points: Array
    cross: Array  # a row for each point
    spare: Array
    scratch: Array
    sums: Array
    lengths: Array

    @classmethod
    def of(cls, packed: Packed, count: int, has_spare: bool = False) -> Self:
        _, rows, size = packed.support.shape
        block = min(padded_size(count), _BLOCK)
        cross, spare = np.empty((block, size)), np.empty((block * has_spare, size))
        points, scratch = np.empty((rows, block)), np.empty((rows + 2, max(block, size)))
        return cls(points, cross, spare, scratch, np.zeros((4, block)), np.empty((block, WIDTH)))


@formula
def _fill_explained(triangle: Array, cross: Array, rows: int, lengths: Array, explained: Array) -> None:
    """Fill in |Tk|² for each row k of `cross`."""
    top = 0
    for end in range(WIDTH, cross.shape[1] + 1, WIDTH):
        for p in range(0, rows, HEIGHT):
            whitened = products(cross.T, p, triangle[top:], 0, end)
            store(lengths, (p, 0), whitened * whitened + (load_tile(lengths, (p, 0)) if top else 0.0))
        top += end
    for p in range(rows):
        explained[p] = total(load(lengths, (p, 0)))


@formula
def _add_pulls(triangle: Array, k: Array, pulls: Array) -> float:
    """Add T'Tk to `pulls`, and return |Tk|²."""
    top, lengths = 0, 0.0
    for end in range(WIDTH, len(k) + 1, WIDTH):
        whitened = 0.0
        for i in range(end):
            whitened += k[i] * load(triangle, (top + i, 0))
        for i in range(end):
            pulls[i] += total(whitened * load(triangle, (top + i, 0)))
        top, lengths = top + end, lengths + whitened * whitened
    return total(lengths)


@compiled
def fill_predictions(
    packed: Packed, factors: Factors, x: Array, count: int, offsets: Array, moments: Array, room: Workspace
) -> None:
    """Fill `moments`, (2, models, points), with the means and, given any `factors`, the standard deviations.

    `x` is (inputs, points), and holds `count` of them. `offsets`, unless it is empty, adds to each warped mean.
    """
    (members, warps, columns, axes, support, weights, slopes), (triangles, constants) = packed, factors
    points, cross, spare, scratch, sums, lengths = room
    means, unknowns, explained, leaders, block = sums[0], sums[1], sums[2], sums[3], len(cross)
    for start in range(0, count, block):
        rows = count - start if count - start < block else block
        for place in range(len(members)):
            member, member_axes, member_support = members[place], axes[place], support[place]
            varies = len(triangles) > 0 and member.variance_weight > 0
            fill_warped(member_axes, columns[place], x, start, rows, points)
            fill_covariances(
                member.kind, member.product, member_axes, points, rows, member_support, cross, spare, scratch
            )
            for p in range(0, rows, WIDTH):
                mean = member.constant + (load(offsets, (place, start + p)) if len(offsets) else 0.0)
                for a in range(len(member_axes) if member.trend else 0):
                    mean += slopes[place, a] * load(points, (a, p))
                store(means, p, mean)
            for p in range(rows):
                means[p] += dot(cross[p], weights[place])
            if varies:
                add_trend(member.trend, points, rows, member_support, cross)
                _fill_explained(triangles[member.factor], cross, rows, lengths, explained)
                for p in range(rows):
                    unknowns[p] = dot(cross[p], constants[member.factor])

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
    packed: Packed,
    factors: Factors,
    x: Array,
    mean: float,
    offsets: Array,
    gradients: Array,
    slopes: Array,
    room: Workspace,
) -> float:
    """Add the gradients of these members' `mean` and of their variance at the first point of `x` to `gradients`.

    Return the members' average gap from `mean`. `slopes`, (2, 1, d), is scratch. `offsets`, (members, d + 1), adds to
    each warped mean's slopes, then to its value.
    """
    (members, warps, columns, axes, support, weights, _), (triangles, constants) = packed, factors
    point, cross, spare, scratch, _, _ = room
    pulls, of_mean, of_variance = cross[1], slopes[0], slopes[1]
    gap, one = 0.0, len(of_mean)  # for a literal, Numba would compile each callee again
    for place in range(len(members)):
        member, member_axes, member_support = members[place], axes[place], support[place]
        kind, product, trend = member.kind, member.product, member.trend
        fill_warped(member_axes, columns[place], x, one - 1, one, point)
        fill_covariances(kind, product, member_axes, point, one, member_support, cross, spare, scratch)
        add_trend(trend, point, one, member_support, cross)
        fill_slopes(kind, product, trend, member_axes, point, member_support, spare, weights[place], of_mean)
        for a in range(len(member_axes)):
            of_mean[0, a] += offsets[place, a]
        warped = member.constant + offsets[place, -1] + dot(cross[0], weights[place])
        free, slope, growth = unwarped(warped, warps[place])
        y, kept = saturated(free, warps[place])
        gap += member.weight * (y - mean)

        left, factor = 0.0, 0.0
        if len(triangles) and member.variance_weight:  # it changes by −2 pulls·∂k, with pulls = T'Tk + (c₀ − k·c) c
            unknown = constants[member.factor, -1] - dot(cross[0], constants[member.factor])
            for i in range(len(pulls)):
                pulls[i] = unknown * constants[member.factor, i]
            store(scratch, (0, 0), prior_variance(product, trend, member_axes, point, 0))
            left = scratch[0, 0] - _add_pulls(triangles[member.factor], cross[0], pulls) + unknown * unknown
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
