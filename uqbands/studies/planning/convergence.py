"""How fast a band narrows with more runs: as a power of their number, down to the floor that noise sets.

The power is estimated in two ways. The process's own variance misses what it has yet to learn of its structure, and a
refit on half the runs misses any later speeding up. So the larger is taken.
"""

from typing import NamedTuple

import numpy as np

from uqbands.conformal.calibrate import Fits
from uqbands.conformal.outliers import are_noisy
from uqbands.conformal.predictor import Predictor
from uqbands.conformal.typical import typical_points
from uqbands.data.repeats import first_rows
from uqbands.numerics.arrays import Array
from uqbands.numerics.parallel import one_blas_thread

from .proposals import processes_of, seen_by

_MAX_ADDED, _PROBES = 600, 200
_HALVES, _FEW_HALVES_FROM = 6, 500
_STALLED = 0.3  # a power under this, with most of the variance put down to noise, is taken to show that noise


class Convergence(NamedTuple):
    power: float
    floor: float  # as a share of today's width
    highest_floor: float  # if the whole nugget is noise: without replicates, it may as well be a fine feature


def _by_halving(predictor: Predictor, output: int) -> float:
    """Compare the held-out errors with those of fits on half the training runs. Roots keep one run from ruling."""
    band, design, seen = predictor.band, predictor.design, seen_by(predictor)
    block, fits, runs = design.response.block_of(output), Fits(design, band.recipe), band.plan.calibrating
    cells, groups, sums = band.blocks[block], np.unique(design.groups[seen]), np.zeros(2)
    if len(groups) // 2 < band.recipe.method.fewest_runs(band.recipe.means[block]):
        return 0.0

    def sizes(errors: Array) -> float:
        of_output = errors if cells.is_scalar else errors[output :: len(design.output_names)]
        return float(np.sqrt(np.abs(np.atleast_2d(of_output)).mean(axis=0)).sum())

    errors = cells.y - predictor.means_at_runs(block)
    for half in range(_HALVES if len(groups) < _FEW_HALVES_FROM else 2):
        order = np.random.default_rng([band.recipe.seed, half // 2]).permutation(groups)
        train = np.isin(design.groups, order[half % 2 :: 2])
        if len(held := runs[~train[runs]]):
            predicted = cells.model(fits.fit([block], train)[0].model).predict(design.x[held])
            sums += sizes(cells.y[..., held] - predicted), sizes(errors[..., held])
    return float(2 * np.log2(sums[0] / sums[1])) if sums.all() else 0.0


def _by_the_variance(predictor: Predictor, output: int) -> tuple[Array, float, float]:
    """Return a process's median variance today and after more random runs, its noise, and the ratio of the runs."""
    design, runs = predictor.design, int(seen_by(predictor).sum())
    features = design.features(typical_points(predictor.band, min(3 * runs, _MAX_ADDED) + _PROBES))
    processes = [process for process, _ in processes_of(predictor, output, features) if not process.is_constant]
    if not processes or (added := len(features) - min(_PROBES, len(features) // 2)) < 2:
        return np.ones(2), 0.0, 2.0
    leader = processes[0].members[0]
    covariance = leader.covariance(features[:, processes[0].columns])
    spectrum, vectors = np.linalg.eigh(covariance[:added, :added])
    explained = (covariance[added:, :added] @ vectors) ** 2 @ (1 / (np.abs(spectrum) + leader.noise))
    today = covariance.diagonal()[added:]
    return (
        np.maximum(np.median([today, today - explained], axis=1), 1e-3 * leader.noise),
        leader.noise,
        1 + added / runs,
    )


def _shows_noise(predictor: Predictor, block: int) -> bool:
    """Tell whether replicates, or runs very close together, disagree."""
    design = predictor.design
    y, distinct = np.atleast_2d(predictor.band.blocks[block].y).mean(axis=0), first_rows(design.points)
    return bool(np.sum(y != y[distinct][design.points]) > 2) or are_noisy(design.x[distinct], y[distinct])


@one_blas_thread()
def convergence_of(predictor: Predictor, output: int) -> Convergence:
    band, block = predictor.band, predictor.design.response.block_of(output)
    if not band.recipe.means[block].learns:
        return Convergence(0.0, 1.0, 1.0)
    observed, (variances, noise, growth) = _by_halving(predictor, output), _by_the_variance(predictor, output)
    share = 0.0 if predictor.design.has_errors else noise / (variances[0] + noise)  # that band leaves the noise out
    is_noisy = _shows_noise(predictor, block) or (share > 0.5 and observed < _STALLED)
    if not (is_noisy or predictor.design.has_errors):
        variances = variances + noise
    expected, floor = np.log(variances[0] / variances[1]) / (2 * np.log(growth)), float(np.sqrt(share))
    return Convergence(float(max(expected, observed, 0.0)), floor * is_noisy, floor)
