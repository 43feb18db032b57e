"""Equal inputs, be they rounded: within a design, and between a model's runs and others. Searches are near-linear."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.special import bdtrc, betaincinv, pdtrc

from uqbands.numerics.arrays import Array, Indices, Mask, evenly_spaced
from uqbands.numerics.scaling import varies

from .columns import SAME

_MAX_DIGITS = 9
_MAX_ROWS_READ = 1000
_MAX_TREE_DIMENSION = 6  # in many more, a k-d tree compares every pair
_ROUNDING_RATIOS = (1e-5, 1e-4, 1e-3, 1e-2, 5e-2)  # of an input, as shares of the distance to the next run
_FALSE_ALARM_RATE = 1e-4
_MAX_COMPARED = 10**7  # values


def rounding_steps(x: Array) -> Array:
    """Return the unit of each value's last digit, or 0 in a column that is written in full.

    A column has a fixed number of decimals or of significant digits, and a value may have dropped its last zeros.
    """
    sizes = np.abs(np.where(np.isfinite(x), x, 0.0))
    exponents = np.floor(np.log10(np.where(sizes > 1e-300, sizes, 1.0)))
    read = evenly_spaced(len(x), _MAX_ROWS_READ)
    mantissas = sizes[read] / 10 ** exponents[read]
    digits = np.full(mantissas.shape, _MAX_DIGITS + 1)
    for count in range(_MAX_DIGITS, 0, -1):
        digits[np.abs(mantissas - mantissas.round(count - 1)) < 1e-13] = count
    finest = np.where(sizes[read] > 0, exponents[read] + 1 - digits, np.inf).min(axis=0, initial=0)
    significant = digits.max(axis=0, initial=0)
    steps = 10 ** np.maximum(finest, np.where(sizes > 0, exponents + 1 - significant, -np.inf))
    return steps * (significant <= _MAX_DIGITS)


def spans(values: Array) -> Array:
    """Return each column's range or, for a constant one, its size."""
    return np.where(varies(values), np.ptp(values, axis=0), np.maximum(np.abs(values[0]), 1e-100))


def in_order_seen(labels: np.ndarray) -> Indices:
    """Renumber labels from 0, in order of first appearance."""
    _, first, numbers = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[numbers]


def first_rows(groups: Indices) -> Indices:
    return np.unique(groups, return_index=True)[1]


def linked(count: int, one: Indices, other: Indices) -> Indices:
    """Number the connected components of the graph whose edges join the rows `one` to the rows `other`."""
    links = coo_array((np.ones(len(one)), (one, other)), shape=(count, count))
    return in_order_seen(connected_components(links, directed=False)[1])


def projected(z: Array) -> Array:
    """Return a fixed random projection on a few dimensions, which never increases a Chebyshev distance."""
    if z.shape[1] <= _MAX_TREE_DIMENSION:
        return z
    mixtures = np.random.default_rng(0).normal(size=(z.shape[1], _MAX_TREE_DIMENSION))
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


def exact_repeats(points: Indices, y: Array, tolerance: Array | float = 0.0) -> Mask:
    """Mark the later runs at each point whose responses, (runs, *cells), all agree: they say no more than its first."""
    marked = np.bincount(points)[points] > 1
    if marked.any():
        y, points = y[marked].reshape(np.count_nonzero(marked), -1), in_order_seen(points[marked])
        first = first_rows(points)[points]
        differs = (np.abs(y - y[first]) > tolerance).any(axis=1)
        marked[marked] = (first != np.arange(len(y))) & (np.bincount(points, differs) == 0)[points]
    return marked


def one_of_each(groups: Indices, seed: int) -> Indices:
    """Draw one row from each group. The first will not do: a table may be sorted by its output."""
    order = np.random.default_rng(seed).permutation(len(groups))
    return order[first_rows(groups[order])]


def repeat_by_chance(counts: Indices) -> bool:
    """Tell whether inputs that occur so many times each look drawn at random, and not replicated on purpose.

    The variance of chance counts is at least their mean less one; that of planned ones is near zero.
    """
    return bool(counts.max() > 1 and counts.var() > 0.4 * (counts.mean() - 1))


def _far_nearer_than_the_next(offsets: Array, distances: Array) -> Mask:
    """Even on a line, a random point is ε times nearer to one run than to the next with a chance of about ε."""
    ratios = np.where(offsets > 0.01, np.inf, distances[:, 0] / np.maximum(distances[:, 1], 1e-300))
    for rounding in _ROUNDING_RATIOS[::-1]:
        if np.count_nonzero(ratios <= rounding) > max(10 * rounding * len(ratios), 4):
            return ratios <= rounding
    return np.zeros(len(ratios), bool)


def _within_last_digit(known: Array, rows: Array, nearest: Indices) -> Mask:
    """Mark the rows that round to their `nearest` known one, or the reverse, if more do than chance explains."""
    scale = spans(known)
    tolerance = np.maximum(rounding_steps(rows), rounding_steps(known)[nearest]) / 2 + SAME * scale
    within = np.asarray((np.abs(rows - known[nearest]) <= tolerance).all(axis=1))
    if (count := len(np.unique(nearest[within]))) < 3:
        return within & False
    shares = 2 * tolerance / scale
    for rising, values, radius, share in zip(np.sort(known, axis=0).T, rows.T, tolerance.T, shares.T, strict=True):
        as_near = rising.searchsorted(values + radius, "right") - rising.searchsorted(values - radius) - 1
        share[:] = np.maximum(share, as_near / len(known))  # where the known runs crowd, chance is greater
    expected = np.minimum(len(known) * shares.clip(max=1).prod(axis=1), 1).sum()
    return within & (pdtrc(count - 1, expected) < _FALSE_ALARM_RATE)


def identical_rows(known: Array, rows: Array) -> Mask:
    """Mark the `rows` that are among the `known` ones to the last bit."""
    keys = {row.tobytes() for row in known}
    return np.array([row.tobytes() in keys for row in rows], bool)


def seen_places(known: Array, rows: Array) -> Indices:
    """Return the row of `known` that each of the `rows` is, or was before many were rounded; −1 if there is none."""
    origin, scale, distinct = known.min(axis=0), spans(known), first_rows(group_equal_rows(known))
    z_known, z = (known[distinct] - origin) / scale, (rows - origin) / scale
    distances, neighbours = KDTree(projected(z_known)).query(projected(z), 2)
    nearest = neighbours[:, 0]
    offsets = np.abs(z - z_known[nearest]).max(axis=1)
    seen = offsets <= SAME
    if len(distinct) > 1 and (others := ~seen).any():
        seen[others] = _far_nearer_than_the_next(offsets[others], distances[others])
        seen[others] |= _within_last_digit(known[distinct], rows[others], nearest[others])
    return np.where(seen, distinct[nearest], -1)


def seen_rows(known: Array, rows: Array) -> Mask:
    return seen_places(known, rows) >= 0


def partner_rows(known: Array, rows: Array) -> Indices:
    """Match rows as `seen_places` does, but both ways, since a few copies go unnoticed in the larger table."""
    points, places, back = group_equal_rows(rows), seen_places(known, rows), seen_places(rows, known)
    partners = np.full(len(rows), -1)
    partners[points[back[back >= 0]]] = np.flatnonzero(back >= 0)
    return np.where(places >= 0, places, partners[points])


def shared_inputs(known: Array, rows: Array) -> tuple[int, ...]:
    """Return the inputs in which rows of two tables agree together beyond chance, as a run's do at another time."""
    equal = [known == row for row in rows[evenly_spaced(len(rows), max(_MAX_COMPARED // known.size, 20))]]
    best = np.array([cells[cells.sum(axis=1).argmax()] for cells in equal])
    patterns, counts = np.unique(best[(best.sum(axis=1) > 1) & ~best.all(axis=1)], axis=0, return_counts=True)
    rates = np.mean([cells.mean(axis=0) for cells in equal], axis=0)
    for pattern in patterns[np.argsort(-counts)[:1]]:
        by_chance = len(best) * len(known) * rates[pattern].prod()
        # A material's constants also agree together, and name no run.
        names_runs = 2 * len(np.unique(rows[:, pattern], axis=0)) > len(rows)
        if names_runs and pdtrc(counts.max() - 1, by_chance) < _FALSE_ALARM_RATE:
            return tuple(np.flatnonzero(pattern).tolist())
    return ()


def reused_rows(known: Array, rows: Array) -> Mask:
    """Mark the `rows` that reuse a `known` input, unless the known runs' own chance repeats explain as many.

    A new run repeats a known input about as often as a known run repeats another (Good and Turing).
    """
    seen, counts = seen_rows(known, rows), np.bincount(group_equal_rows(known))
    if not seen.any() or not repeat_by_chance(counts):
        return seen
    alone = np.count_nonzero(counts == 1)
    highest_rate = betaincinv(len(known) - alone + 1, alone, 0.99) if alone else 1.0
    return seen & (bdtrc(np.count_nonzero(seen) - 1, len(rows), highest_rate) < _FALSE_ALARM_RATE)
