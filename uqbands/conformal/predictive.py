"""The conformal predictive distribution: each calibration run's residual, moved to a new point."""

from typing import Any

import numpy as np

from uqbands.numerics.arrays import Array, in_blocks
from uqbands.numerics.parallel import one_blas_thread
from uqbands.protocols import Intervals

from .band import showing_an_error
from .predictor import ATOMS_AT_ONCE, Predictor
from .ranking.promise import LOWER, UPPER
from .ranking.ranks import weighted_quantiles
from .strata import Stratum, parts


class _Atoms:
    def __init__(self, predictor: Predictor, output: int, stratum: Stratum) -> None:
        band, weightings = predictor.band, predictor.rule.weightings(stratum.runs)
        kept = showing_an_error(band.outputs[output].scores)[stratum.kept]
        kept = kept if all(weights[kept].any() for weights in weightings) else np.ones(len(kept), bool)
        self.weightings = [weights[kept] / weights[kept].sum() for weights in weightings]
        self._count = max(round(stratum.runs.shares[kept].sum()), 1)
        self._scores = band.outputs[output].scores[:, stratum.kept][:, kept]
        self._stack, self._folds = band.stacks[output], stratum.runs.folds[kept]

    def at(self, x: Array, errors: Array) -> Array:
        """Return (points, runs)."""
        below, above = self._scores
        intervals = Intervals._make(member.T.take(self._folds, axis=1) for member in self._stack.intervals(x, errors))
        return np.where(below > above, intervals.lower(below), intervals.upper(above))

    def quantiles(self, x: Array, errors: Array, levels: Array) -> Array:
        tails = np.minimum(np.maximum(levels, 1 - levels) * (self._count + 1) / self._count, 1)
        every: Any = np.arange(len(x))

        def of_batch(rows: Any) -> Array:
            atoms = self.at(x[rows], errors[rows])
            found = [weighted_quantiles(atoms, weights, levels, tails) for weights in self.weightings]
            return np.where(levels[:, None] >= 0.5, np.max(found, axis=0), np.min(found, axis=0))

        with one_blas_thread():
            return in_blocks(of_batch, every, max(ATOMS_AT_ONCE // len(self._folds), 1))


def distribution(predictor: Predictor, point: Array, output: int, errors: Array) -> tuple[Array, Array]:
    """Return the rising atoms at one point, and their probabilities."""
    x = point[None, :]
    source = _Atoms(predictor, output, predictor.strata[predictor.sorter(x)[0]])
    atoms, weights = source.at(x, errors)[0], source.weightings[0]
    order = np.argsort(atoms)
    order = order[weights[order] > 0]
    weights = weights[order]
    return _spread(predictor, atoms[order, None], np.cumsum(weights) - weights / 2, x, output)[:, 0], weights


def quantiles(predictor: Predictor, x: Array, output: int, levels: Array, errors: Array) -> Array:
    """Return (levels, points): each the atom of rank `level·(n + 1)`, rounded away from the median."""
    values = np.empty((len(levels), len(x)))
    for number, inside in parts(predictor.sorter(x)):
        atoms = _Atoms(predictor, output, predictor.strata[number])
        values[:, inside] = atoms.quantiles(x[inside], errors[inside], levels)
    return _spread(predictor, values, levels, x, output)


def _spread(predictor: Predictor, values: Array, levels: Array, x: Array, output: int) -> Array:
    """Move (levels, points) apart between a grid's levels, and near the runs, as each central band is."""
    if (gaps := predictor.gaps_of(output, np.abs(2 * levels - 1))) is not None:
        mean, signs = predictor.mean(x, [output])[:, 0], np.sign(levels - 0.5)[:, None]
        distances = np.maximum(signs * (values - mean), 0)
        between, half_widths = gaps.widened(x, distances)
        values = values + signs * (half_widths - distances) * between
        values[np.argsort(levels)] = np.sort(values, axis=0)
    tails, observed = [values[levels < 0.5], values[levels > 0.5]], predictor.band.observed[output]
    with one_blas_thread():
        observed.widen_near_outliers(tails, (LOWER, UPPER), x, None)
    observed.widen_at_runs(tails, (LOWER, UPPER), x)
    values[levels < 0.5], values[levels > 0.5] = tails
    return predictor.limited(values, output)
