"""What to take out of an output before a process fits the rest, by generalised least squares under that process.

It is a multiple of a coarse code (Kennedy and O'Hagan, 2000), or an offset and a scale for each category.
"""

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

_FEWEST_RUNS = 4  # of each category, for its two numbers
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


def first_units(y: Array, marks: Array, indicators: Indices) -> tuple[Embedding, Embedding] | None:
    """Return each category's mean and standard deviation, or None if some category has too few values."""
    parts = [y[mark > 0] for mark in marks.T]
    if min(len(np.unique(part)) for part in parts) < _FEWEST_RUNS:
        return None
    offsets, scales = np.array([(part.mean(), part.std()) for part in parts]).T
    return Embedding(indicators, offsets), Embedding(indicators, scales)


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
    """`runs` are in these `units`, and `fitted` on them. A category's scale may change its sign."""
    whitened = _whitened(fitted, runs.x, np.hstack([marks * runs.y[:, None], marks]))
    values, ones = np.split(whitened, 2, axis=1)
    shifts = np.linalg.lstsq(ones, values)[0]
    squares = (rest := values - ones @ shifts).T @ rest
    squares += 1e-13 * np.diag(squares.diagonal()) + 1e-30 * np.eye(len(squares))
    starts = np.ones(len(squares)), eigh(squares, np.diag(squares.diagonal()))[1][:, 0] + 1e-30
    factors = min((_likeliest_factors(squares, marks.sum(axis=0), start) for start in starts), key=lambda fit: fit[0])[
        1
    ]
    factors = factors / factors[np.abs(factors).argmax()]
    (offset, scale), indicators = (unit.values for unit in units), units[0].indicators
    offset, scale = offset + scale * snapped(shifts @ factors / factors), scale * snapped(1 / factors)
    return Embedding(indicators, offset), Embedding(indicators, scale)
