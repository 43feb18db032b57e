"""Equal inputs: within a design, and between a model's runs and further ones. All searches are near-linear."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.special import bdtrc, betaincinv

from uqbands.numerics.arrays import Array, Indices, Mask
from uqbands.numerics.scaling import varies

from .columns import SAME

_SEARCHED_DIMENSIONS = 6  # in many more, a k-d tree compares every pair
_ROUNDINGS = (1e-5, 1e-4, 1e-3, 1e-2, 5e-2)  # of an input, as shares of the distance to the next run
_BEYOND_CHANCE = 1e-4


def spans(values: Array) -> Array:
    return np.where(varies(values), np.ptp(values, axis=0), np.maximum(np.abs(values[0]), 1e-100))


def in_order_seen(labels: np.ndarray) -> Indices:
    """Renumber labels from 0, in order of first appearance."""
    _, first, numbers = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[numbers]


def first_rows(groups: Indices) -> Indices:
    return np.unique(groups, return_index=True)[1]


def linked(count: int, one: Indices, other: Indices) -> Indices:
    """Number the groups that these pairs of rows link together."""
    links = coo_array((np.ones(len(one)), (one, other)), shape=(count, count))
    return in_order_seen(connected_components(links, directed=False)[1])


def projected(z: Array) -> Array:
    """Return a few fixed mixtures of the columns, in which rows are no farther apart by the largest difference."""
    if z.shape[1] <= _SEARCHED_DIMENSIONS:
        return z
    mixtures = np.random.default_rng(0).normal(size=(z.shape[1], _SEARCHED_DIMENSIONS))
    return np.einsum("ij,jk->ik", z, mixtures / np.abs(mixtures).sum(axis=0))


def group_equal_rows(x: Array) -> Indices:
    """Number the groups of equal rows in order of first appearance."""
    # Merging within half-width cells first keeps the pairs few, however many rows coincide.
    cells = np.ascontiguousarray(np.round((x - x.min(axis=0)) / spans(x) / (SAME / 2)) + 0.0)
    _, first, labels = np.unique(cells.view(f"V{8 * x.shape[1]}").ravel(), return_index=True, return_inverse=True)
    cells = cells[first]
    one, other = KDTree(projected(cells)).query_pairs(2.001, p=np.inf, output_type="ndarray").T
    equal = np.abs(cells[one] - cells[other]).max(axis=1) <= 2
    return in_order_seen(linked(len(cells), one[equal], other[equal])[labels])


def copies_of_first(points: Indices, y: Array, tolerance: Array | float) -> Mask:
    """Mark the later rows of each point whose outputs, (rows, outputs), all agree: they say no more than its first."""
    first = first_rows(points)[points]
    differs = (np.abs(y - y[first]) > tolerance).any(axis=1)
    return (first != np.arange(len(y))) & (np.bincount(points, differs) == 0)[points]


def one_of_each(groups: Indices, seed: int) -> Indices:
    """Draw one row from each group. The first will not do: a table may be sorted by its output."""
    order = np.random.default_rng(seed).permutation(len(groups))
    return order[first_rows(groups[order])]


def repeat_by_chance(counts: Indices) -> bool:
    """Tell whether inputs that occur so many times each look drawn at random, and not replicated on purpose.

    The variance of chance counts is at least their mean less one; that of planned ones is near zero.
    """
    return bool(counts.max() > 1 and counts.var() > 0.4 * (counts.mean() - 1))


def seen_rows(known: Array, rows: Array) -> Mask:
    """Mark the `rows` that are rows of `known`, or were before many of them were rounded."""
    origin, scale = known.min(axis=0), spans(known)
    known, rows = (known[first_rows(group_equal_rows(known))] - origin) / scale, (rows - origin) / scale
    distances, nearest = KDTree(projected(known)).query(projected(rows), 2)
    offsets = np.abs(rows - known[nearest[:, 0]]).max(axis=1)
    seen = offsets <= SAME
    if len(known) == 1:
        return seen
    # Even on a line, a random point is ε times nearer to one run than to the next with a chance of about ε.
    ratios = np.where(seen | (offsets > 0.01), np.inf, distances[:, 0] / np.maximum(distances[:, 1], 1e-300))
    others = np.count_nonzero(~seen)
    for rounding in _ROUNDINGS[::-1]:
        if np.count_nonzero(ratios <= rounding) > max(10 * rounding * others, 4):
            return seen | (ratios <= rounding)
    return seen


def reused_rows(known: Array, rows: Array) -> Mask:
    """Mark the `rows` that reuse a `known` input, unless the known runs' own chance repeats explain as many.

    A new run repeats a known input about as often as a known run repeats another (Good and Turing).
    """
    seen, counts = seen_rows(known, rows), np.bincount(group_equal_rows(known))
    if not seen.any() or not repeat_by_chance(counts):
        return seen
    alone = np.count_nonzero(counts == 1)
    highest_rate = betaincinv(len(known) - alone + 1, alone, 0.99) if alone else 1.0
    return seen & (bdtrc(np.count_nonzero(seen) - 1, len(rows), highest_rate) < _BEYOND_CHANCE)
