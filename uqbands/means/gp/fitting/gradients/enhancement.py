"""A process on values and gradients, mixed with the one on values alone by how well each predicts left-out runs."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from uqbands.means.gp.average import Average, GradientUse
from uqbands.means.gp.fitting.logarithms import TrainingData
from uqbands.means.gp.fitting.robust import Search
from uqbands.means.gp.structure import Structure
from uqbands.numerics.arrays import Array
from uqbands.numerics.outliers import MIN_RUNS
from uqbands.protocols import Prediction, Runs

from .conditioning import MAX_SLOPES
from .search import SlopeSearch

# A search on the values alone tunes so much to so little that its left-out errors are about half the true ones.
_FLATTERY = 2.0
_IN_DOUBT, _FOLDS = 0.25, 4  # past that weight for the values alone, their errors are measured by refits
_MIN_WEIGHT = 0.1


def _weights(errors: Array) -> Array:
    weights = (errors.min() / errors) ** 4
    weights *= weights > _MIN_WEIGHT
    return np.asarray(weights / weights.sum())


def _refitted_error(runs: Runs, regress: Search, seed: int) -> float:
    """Return the mean absolute error of whole searches, each without a fold of the runs."""
    folds, means = runs.shuffled_groups(seed) % _FOLDS, np.empty(len(runs.y))
    for fold in np.unique(folds):
        means[folds == fold] = regress(runs.subset(folds != fold)).predict(runs.x[folds == fold])
    return float(np.abs(runs.y - means).mean())


def enhanced(
    fitted: Average, runs: Runs, seed: int, regress: Search, constrain: Callable[[Structure, bool], Structure]
) -> Average:
    """`fitted` is what `regress` made of the values. `constrain` is also told whether the output may be warped."""
    if runs.gradients is None or (training := fitted.training) is None:
        return fitted
    # A censored run's derivatives are those of its limit.
    gradients = np.where(((runs.y > runs.limits[0]) & (runs.y < runs.limits[1]))[:, None], runs.gradients, np.nan)
    data = TrainingData(runs, seed)
    search = SlopeSearch(data, gradients, lambda structure: constrain(structure, not data.plateau))
    given, fits = search.count, search.run()
    means, stds = np.array([*(fit.left_out for fit in fits), training.left_out]).swapaxes(0, 1)
    errors = np.abs(runs.y - means).mean(axis=1) + 1e-15 * np.ptp(runs.y)
    weights = _weights(np.append(errors[:-1], _FLATTERY * errors[-1]))
    if fits and weights[-1] > _IN_DOUBT and fitted.link is None and runs.group_count >= MIN_RUNS:
        refitted = _refitted_error(runs, regress, seed)  # from fewer runs, so it errs the other way
        weights = _weights(np.append(errors[:-1], np.sqrt(errors[-1] * max(refitted, errors[-1]))))
        if refitted < errors[:-1].min() and search.is_contradicted_by(fitted):
            weights = np.eye(len(weights))[-1]
    if fitted.link is not None:  # an average has one link or none
        weights = np.eye(len(weights))[weights.argmax()]
    use = GradientUse(float(weights[:-1].sum()), given, min(search.count, MAX_SLOPES), tuple(search.doubts))
    if not use.share:
        return replace(fitted, gradient_use=use)
    members, mean = [*(fit.posterior for fit in fits), *fitted.members], weights @ means
    shares, leader = np.append(weights[:-1], weights[-1] * fitted.weights), int(weights[:-1].argmax())
    kept = [leader, *(place for place in np.flatnonzero(shares).tolist() if place != leader)]
    return Average(
        columns=fitted.columns,
        members=tuple(members[place] for place in kept),
        weights=shares[kept],
        variance_weights=np.eye(len(kept))[0],
        noise_std=fits[leader].noise_std,
        training=training._replace(
            left_out=Prediction(mean, np.sqrt(stds[leader] ** 2 + weights @ (means - mean) ** 2))
        ),
        gradient_use=use,
    )
