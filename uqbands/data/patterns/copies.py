"""Runs far closer to one another than to the rest: rounded copies, or the stencils of finite differences."""

import numpy as np
from scipy.spatial import KDTree
from scipy.special import gammainc

from uqbands.data.repeats import first_rows, linked, projected
from uqbands.numerics.arrays import Array, Indices, centred_ranks

_RATIOS = (1e-5, 1e-4, 1e-3, 0.01, 0.05, 0.2)  # of a cluster's radius to the distance of the next run
_MAX_RATIO = 0.3
_FALSE_ALARM_RATE = 1e-4
_MIN_COPY_SHARE = 0.05  # a smaller share of copies costs about a point of coverage at most
_MIN_LOOSE_CLUSTERS = 5  # fewer loose clusters are taken for the modes of a law
_MAX_TESTED = 300
_BLOCK_ROWS = 2000


def robustly_scaled(x: Array) -> Array:
    """Centre each input on its median and divide by its interdecile range, in logarithms if it piles up toward zero."""
    x = x.copy()
    low, middle = x.min(axis=0), np.median(x, axis=0)
    crowded = (low > 0) & (middle < 0.2 * x.max(axis=0)) & (low < 0.5 * middle)
    x[:, crowded] = np.log(x[:, crowded])
    bulk, spans = np.subtract(*np.quantile(x, [0.9, 0.1], axis=0)), np.ptp(x, axis=0)
    return (x - np.median(x, axis=0)) / np.where(bulk > 1e-3 * spans, bulk, np.where(spans > 0, spans, 1.0))


def near_copies(x: Array, groups: Indices) -> Indices:
    """Join the `groups` of distinct points that are near-copies. Copies of several precisions are found in turn."""
    while (clusters := _tight_clusters(x[first_rows(groups)])) is not None:
        groups = clusters[groups]
    return groups


def _tight_clusters(x: Array) -> Indices | None:
    count, inputs = x.shape
    if count < 6:
        return None
    tree = KDTree(projected(robustly_scaled(x)))
    ranks = np.column_stack([centred_ranks(column) for column in x.T])
    tested = np.random.default_rng(0).permutation(count)[:_MAX_TESTED]
    largest = min(max(2 * inputs + 2, 64), max(count // 3, 2))  # room for central differences
    ratios = _jumps(tree, ranks, tested, largest, slack=1.5)[1]

    sizes = {ratio: _sizes(ratios, ratio) for ratio in _RATIOS}
    p_values = {ratio: _p_value(sizes[ratio], ratio) for ratio in sizes}
    ratio = min(p_values, key=p_values.__getitem__)
    if p_values[ratio] > _FALSE_ALARM_RATE:
        return None

    # Now that there are copies, take the looser ones too, except in one dimension, where chance would add many.
    largest = min(largest, 2 * int(sizes[ratio].max()))
    ratio = ratio if inputs == 1 else min(5 * ratio, _MAX_RATIO)
    one, other = [], []
    for rows in np.array_split(np.arange(count), count // _BLOCK_ROWS + 1):
        neighbours, ratios = _jumps(tree, ranks, rows, largest, slack=5)
        members = np.arange(largest) < _sizes(ratios, ratio)[:, None]
        one.append(np.repeat(rows, members.sum(axis=1)))
        other.append(neighbours[members])
    return linked(count, np.concatenate(one), np.concatenate(other))


def _p_value(sizes: Indices, ratio: float) -> float:
    """Return the probability of so many clusters among random points in one dimension, where it is highest.

    There, n points make a Poisson number of clusters of k points, with a mean of about n·ratioᵏ⁻¹/2.
    """
    if np.mean(1 - 1 / sizes) < _MIN_COPY_SHARE:
        return 1.0
    p_values = [1.0]
    for least in (2, 3, 5):
        clusters = np.sum((sizes >= least) / sizes)
        if clusters >= (_MIN_LOOSE_CLUSTERS if least > 2 or ratio > 0.01 else 1):
            p_values.append(gammainc(clusters, len(sizes) * ratio ** (least - 1) / 2))
    return min(p_values)


def _jumps(tree: KDTree, ranks: Array, rows: Indices, largest: int, slack: float) -> tuple[Indices, Array]:
    """Return each row's nearest points, itself first, and each one's distance over the next one's: (rows, largest).

    Copies are also next to one another in every input's order. The bulk of a heavy tail is not, and gets the ratio 1.
    """
    distances, neighbours = tree.query(tree.data[rows], largest + 1)
    ratios = distances[:, :-1] / np.maximum(distances[:, 1:], 1e-300)
    row, place = np.nonzero(ratios <= _MAX_RATIO)
    apart = np.abs(ranks[rows[row]] - ranks[neighbours[row, place]]).max(axis=1)
    distant = apart > slack * (place + 1) + 0.04 * len(ranks)
    ratios[row[distant], place[distant]] = 1
    return neighbours[:, :-1], ratios


def _sizes(ratios: Array, ratio: float) -> Indices:
    """Return how many points lie before each row's last jump; the row itself always does."""
    return np.max((ratios <= ratio) * np.arange(1, ratios.shape[1] + 1), axis=1, initial=1)
