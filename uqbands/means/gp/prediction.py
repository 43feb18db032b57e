"""The compiled pass over a stack of processes.

With k a point's covariances with the support points, a member's warped mean is `constant + k·weights`, and its variance

    amplitude · (k(v, v) − |Tk|² + (c₀ − k·c)² + noise),

where T is its whitening and (c, c₀) allow for the unknown constant. The warp is undone to first order, since its exact
image would blow rare large errors up. An average's variance adds its members' disagreement to their own.
"""

from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from uqbands.numerics.arrays import Array, Indices
from uqbands.numerics.compiled import compiled
from uqbands.numerics.warps import saturated, scaled_input, unwarped, warped_input

from .covariance import fill_covariances, fill_slopes, prior_variance

_NUMBERS = ["trend", "constant", "amplitude", "noise", "weight", "variance_weight"]
_PLACES = ["kind", "model", "factor"]
MEMBER = np.dtype(
    [*((name, float) for name in _NUMBERS), *((name, np.intp) for name in _PLACES), ("product", bool)], align=True
)

# Points at a time. The covariances of 64 with 80 support points stay in the first cache. A large triangle fits in none,
# and is read once a block.
_BLOCK, _LARGE_BLOCK, _LARGE = 64, 256, 1000


class Packed(NamedTuple):
    """Each array has a row for each member."""

    members: Any
    warps: Any
    columns: Indices
    axes: Any
    support: Array
    weights: Array


class Factors(NamedTuple):
    """Each array has a row for each member whose variance counts."""

    triangles: Array  # stored as panels of `height` rows, each as wide as its last row
    constants: Array  # K⁻¹1/√(1'K⁻¹1), then 1/√(1'K⁻¹1)
    height: int


@compiled
def fill_predictions(packed: Packed, factors: Factors, x: Array, moments: Array) -> None:
    """Fill `moments`, (2, models, points), with the means and, given any `factors`, the standard deviations."""
    (members, warps, columns, axes, support, weights), (triangles, constants, height) = packed, factors
    size, last = weights.shape[1], axes.shape[1]
    block = _LARGE_BLOCK if size > _LARGE and len(triangles) else _BLOCK
    most = len(x) if len(x) < block else block
    room, spare, places = np.empty(size * most), np.empty(size * most), np.empty((last + 1) * most)
    means, unknowns, explained, leaders = np.empty(most), np.empty(most), np.empty(most), np.empty(most)
    for start in range(0, len(x), block):
        count = len(x) - start if len(x) - start < block else block
        points, cross = places[: (last + 1) * count].reshape(last + 1, count), room[: size * count].reshape(size, count)
        whitened = spare[: height * count].reshape(height, count)
        for place in range(len(members)):
            member, member_axes = members[place], axes[place]
            for p in range(count):
                points[last, p], means[p], unknowns[p], explained[p] = 0.0, member.constant, 0.0, 0.0
            for a in range(last):
                for p in range(count):
                    u = scaled_input(x[start + p, columns[place, a]], member_axes[a])[0]
                    points[a, p] = warped_input(u, member_axes[a])[0]
                    points[last, p] += member_axes[a].direction * points[a, p]
            # For one point either order fills the same cells, and the long side must be the inner loop.
            rows, along = (points, support[place]) if count == 1 else (support[place], points)
            fill_covariances(member.kind, member.product, member.trend, member_axes, rows, along, room, spare)
            for i in range(size):
                weight = weights[place, i]
                for p in range(count):
                    means[p] += weight * cross[i, p]

            varies, cell = len(triangles) > 0 and member.variance_weight > 0, 0
            for end in range(height, size + 1 if varies else 0, height):
                np.dot(triangles[member.factor, cell : cell + height * end].reshape(height, end), cross[:end], whitened)
                cell += height * end
                for i in range(height):
                    weight = constants[member.factor, end - height + i]
                    for p in range(count):
                        explained[p] += whitened[i, p] * whitened[i, p]
                        unknowns[p] += weight * cross[end - height + i, p]

            # Sums are taken from the leading member's mean, or a large one would swallow their spread.
            leads = place == 0 or members[place - 1].model != member.model
            ends = place == len(members) - 1 or members[place + 1].model != member.model
            shifts, squares = moments[0, member.model, start:], moments[1, member.model, start:]
            for p in range(count):
                y, slope, _ = unwarped(means[p], warps[place])
                y = saturated(y, warps[place])[0]
                if leads:
                    leaders[p], shifts[p], squares[p] = y, 0.0, 0.0
                gap = y - leaders[p]
                shifts[p] += member.weight * gap
                squares[p] += member.weight * gap * gap
                if varies:
                    unknown = constants[member.factor, size] - unknowns[p]
                    prior = prior_variance(member.product, member.trend, member_axes, points, p)
                    left = prior - explained[p] + unknown * unknown
                    variance = member.amplitude * ((left if left > 0 else 0.0) + member.noise)
                    squares[p] += member.variance_weight * variance * slope * slope
                if ends:
                    squares[p] = sqrt(abs(squares[p] - shifts[p] * shifts[p]))
                    shifts[p] += leaders[p]


@compiled
def add_gradients(packed: Packed, factors: Factors, x: Array, mean: float, gradients: Array) -> None:
    """Add the gradients of these members' `mean` and of their variance at the point `x` to the rows of `gradients`."""
    (members, warps, columns, axes, support, weights), (triangles, constants, height) = packed, factors
    size, last = weights.shape[1], axes.shape[1]
    cross, spare, pulls, stretches = np.empty(size), np.empty(size), np.empty(size), np.empty(last)
    point, of_mean, of_variance = np.empty((last + 1, 1)), np.empty((1, last)), np.empty((1, last))
    for place in range(len(members)):
        member, member_axes = members[place], axes[place]
        point[last, 0] = 0.0
        for a in range(last):
            u, stretch = scaled_input(x[columns[place, a]], member_axes[a])
            point[a, 0], curvature = warped_input(u, member_axes[a])
            point[last, 0] += member_axes[a].direction * point[a, 0]
            stretches[a] = stretch * curvature
        kind, product, trend = member.kind, member.product, member.trend
        fill_covariances(kind, product, trend, member_axes, point, support[place], cross, spare)
        fill_slopes(kind, product, trend, member_axes, point, support[place], spare, weights[place], of_mean)
        z = member.constant
        for i in range(size):
            z += weights[place, i] * cross[i]
        free, slope, growth = unwarped(z, warps[place])
        y, kept = saturated(free, warps[place])
        for a in range(last):
            change = member.weight * kept * slope * of_mean[0, a] * stretches[a]
            gradients[0, columns[place, a]] += change
            gradients[1, columns[place, a]] += 2 * (y - mean) * change
        if not (len(triangles) and member.variance_weight):
            continue

        # The variance changes by −2 pulls·∂k, with pulls = T'Tk + (c₀ − k·c) c.
        unknown, cell = constants[member.factor, size], 0
        for i in range(size):
            unknown -= constants[member.factor, i] * cross[i]
        left = prior_variance(product, trend, member_axes, point, 0) + unknown * unknown
        for i in range(size):
            pulls[i] = unknown * constants[member.factor, i]
        for i in range(size):
            row, whitened = triangles[member.factor, cell:], 0.0
            cell += (i // height + 1) * height
            for j in range(i + 1):
                whitened += row[j] * cross[j]
            for j in range(i + 1):
                pulls[j] += row[j] * whitened
            left -= whitened * whitened
        fill_slopes(kind, product, trend, member_axes, point, support[place], spare, pulls, of_variance)
        factor = 2 * member.variance_weight * member.amplitude * slope * slope
        for a in range(last):
            direct = trend * point[a, 0] - of_variance[0, a] if left > 0 else 0.0
            by_warp = ((left if left > 0 else 0.0) + member.noise) * growth * of_mean[0, a]
            gradients[1, columns[place, a]] += factor * (direct + by_warp) * stretches[a]
