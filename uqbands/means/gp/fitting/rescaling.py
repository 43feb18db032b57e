"""What to take out of an output before a process fits the rest, by generalised least squares under that process.

It is a multiple of a coarse code (Kennedy and O'Hagan, 2000), or an offset and a scale for each category.
"""

from operator import itemgetter

import numpy as np
from scipy.linalg import eigh

from uqbands.means.gp.average import Average
from uqbands.means.gp.links import Embedding
from uqbands.means.gp.posterior import covariances, warped
from uqbands.numerics.arrays import Array, Indices, evenly_spaced
from uqbands.numerics.linear import inverse_root
from uqbands.numerics.scaling import snapped
from uqbands.protocols import Runs

from .search import REFINE_SITES

_FEWEST_RUNS = 4  # of a category that shows the shape
_NEWTON_STEPS = 30


def _whitened(fitted: Average, x: Array, columns: Array) -> Array:
    """Return the `columns` of values at `x`, made independent under the likeliest member, which has no output warp."""
    member, rows = fitted.members[0], evenly_spaced(len(x), REFINE_SITES)
    points = warped(axes := member.axes.records, x[np.ix_(rows, fitted.columns)].T)
    gram = covariances(member.structure, member.trend, axes, points, points)
    gram[np.diag_indices(len(gram))] += member.noise + 1e-10 * gram.diagonal()
    return inverse_root(gram) @ columns[rows]


def coarse_slope(fitted: Average, runs: Runs, coarse: Array) -> float:
    """`fitted` is a process of what some other slope left."""
    unit = np.ptp(coarse)
    whitened = _whitened(fitted, runs.x, np.column_stack([(coarse - coarse.mean()) / unit, coarse**0, runs.y]))
    return float(np.linalg.lstsq(whitened[:, :2], whitened[:, 2])[0][0] / unit)


def _value_counts(y: Array, marks: Array) -> Indices:
    return np.array([len(np.unique(y[mark > 0])) for mark in marks.T])


def first_units(y: Array, marks: Array, indicators: Indices) -> tuple[Embedding, Embedding] | None:
    """Return each category's mean and standard deviation, or None if no two categories have values enough."""
    if np.count_nonzero((counts := _value_counts(y, marks)) >= _FEWEST_RUNS) < 2:
        return None
    parts = [y[mark > 0] if mark.any() else y for mark in marks.T]
    offsets, scales = np.array([(part.mean(), part.std()) for part in parts]).T
    return Embedding(indicators, offsets), Embedding(indicators, np.where(counts > 1, scales, scales[counts.argmax()]))


def _likeliest_factors(squares: Array, counts: Array, start: Array) -> tuple[float, Array]:
    """Minimise ½ s'Qs − Σ nᵢ log|sᵢ| with the signs of `start`. Damped Newton steps never cross zero."""
    factors = start * np.sqrt(counts.sum() / (start @ squares @ start))
    for _ in range(_NEWTON_STEPS):
        gradient = squares @ factors - counts / factors
        step = np.linalg.solve(squares + np.diag(counts / factors**2), gradient)
        factors = factors - step / (1 + np.sqrt(abs(step @ gradient)))
    return float(factors @ squares @ factors / 2 - counts @ np.log(np.abs(factors))), factors


def likelier_units(
    fitted: Average, runs: Runs, marks: Array, units: tuple[Embedding, Embedding]
) -> tuple[Embedding, Embedding]:
    """`runs` are in these `units`, and `fitted` on them. A scale may change its sign, and needs two values."""
    counts, (offset, scale) = _value_counts(runs.y, marks), (unit.values.copy() for unit in units)
    whitened = _whitened(fitted, runs.x, np.hstack([marks * runs.y[:, None], marks]))
    values, ones = np.split(whitened, 2, axis=1)
    shifts = np.linalg.lstsq(ones, values := values[:, free := counts > 1])[0]
    squares = (rest := values - ones @ shifts).T @ rest
    squares += 1e-13 * np.diag(squares.diagonal()) + 1e-30 * np.eye(len(squares))
    starts = np.ones(len(squares)), eigh(squares, np.diag(squares.diagonal()))[1][:, 0] + 1e-30
    found = min(
        (_likeliest_factors(squares, (counts[free] - 1).astype(float), start) for start in starts), key=itemgetter(0)
    )[1]
    factors = np.ones(len(counts))
    factors[free] = found / found[counts[free].argmax()]
    offset += scale * snapped(shifts @ factors[free] / factors)
    return Embedding(units[0].indicators, offset), Embedding(units[0].indicators, scale * snapped(1 / factors))
