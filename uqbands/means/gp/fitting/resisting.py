"""A fit that leaves bad runs out.

Bad runs hide each other, and a process explains them by noise or short lengthscales. So the worst runs are trimmed, a
quick fit on the rest predicts them, and only those that then stand out are put to a full fit without them.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from uqbands.means.gp.average import Average
from uqbands.numerics.arrays import Array, Mask, evenly_spaced
from uqbands.numerics.kernels import matern52
from uqbands.numerics.linear import inverse_root
from uqbands.numerics.outliers import GAP, is_material, isolated, lone_far_runs, most_bad, runs_away, standing_out
from uqbands.numerics.scaling import snapped, varies
from uqbands.protocols import Runs

Fit = Callable[[Runs], Average]

_FEWEST_RUNS = 12
_ROUNDS = 3
# Times the usual error, under a stiff process and under the fitted one: without a run as odd, nothing is trimmed.
_ODD_IF_STIFF, _ODD_IF_FITTED = 5.5, 3.8
_STIFF_SCALE, _STIFF_NOISE, _MOST_STIFF = 2.0, 0.02, 400  # on more runs, a search cannot bend to a few bad ones
_LOOSE_GAP = 1.8  # a quick fit errs more than the full one will
_STEEP, _PROBES = 3.0, 40  # times the mean slope, at this many runs
_GROSS = 0.7  # of the other runs' range: a feature so large shows in more than a neighbour's error
_FORESEEN = 0.6  # of the suspects' distance from the others' surface
_MANY, _RAGGED = 0.055, 2.6  # a share of the runs, and a largest error over the usual one, that bad runs seldom give


def _errors(fitted: Average, runs: Runs, left_out: Mask) -> tuple[Array, Array]:
    """Return every run's standardised error and its prediction, by a fit that has not seen it."""
    moments = np.empty((2, len(runs.y)))
    moments[:, ~left_out] = (
        fitted.predict_with_std(runs.x[~left_out]) if fitted.training is None else fitted.training.left_out
    )
    if left_out.any():
        moments[:, left_out] = fitted.predict_with_std(runs.x[left_out])
    stds = moments[1] if runs.errors is None else np.hypot(moments[1], runs.errors)
    return (runs.y - moments[0]) / stds, moments[0]


def _standing_out(runs: Runs, errors: Array, means: Array, gap: float) -> Mask:
    return standing_out(np.abs(errors), gap) & is_material(runs.y, means)


def _scaled(fitted: Average, x: Array) -> Array:
    """Return the inputs weighed by their relevance, at about unit distances."""
    rates = fitted.relevance(x.shape[1])
    rates = (rates + 0.3 * rates.max() + 1e-30) * varies(x)
    return snapped((x - x.mean(axis=0)) / np.where(varies(x), x.std(axis=0), np.inf)) * rates / np.linalg.norm(rates)


def _worst_if_stiff(z: Array, y: Array) -> Mask:
    """Take out in turn the runs that a fixed, smooth process predicts worst. Mark none if the first is not odd."""
    stiff = matern52(z / _STIFF_SCALE, z / _STIFF_SCALE) + z @ z.T + 10 + _STIFF_NOISE * np.eye(len(y))
    root = inverse_root(stiff)
    precision, worst, first = root.T @ root, np.zeros(len(y), bool), 0.0
    alpha = precision @ ((y - np.median(y)) / np.ptp(y))
    for _ in range(most_bad(len(y))):
        sizes = np.abs(alpha) / np.sqrt(np.where(worst, np.inf, precision.diagonal()))
        run, first = np.where(worst, -1.0, sizes).argmax(), first or sizes.max()  # the others may all be exact
        worst[run], pull = True, precision[run] / precision[run, run]
        alpha, precision = alpha - alpha[run] * pull, precision - np.outer(pull, precision[run])
    return worst & (first > _ODD_IF_STIFF * np.sort(sizes)[int(0.8 * len(y))])


def _worst_if_fitted(fitted: Average, runs: Runs) -> Mask:
    sizes = np.abs(_errors(fitted, runs, np.zeros(len(runs.y), bool))[0])
    rising = np.sort(sizes)
    return (sizes > rising[-1 - most_bad(len(sizes))]) & (rising[-1] > _ODD_IF_FITTED * rising[int(0.7 * len(sizes))])


def _doubtful(fitted: Average, runs: Runs, simple: Fit, adjusted: Callable[[Average, Runs], Average]) -> Mask:
    """Gross errors show under a simple process, and slight ones only under the kind that was fitted."""

    def found(trimmed: Mask, quick: Fit) -> Mask:
        if not trimmed.any():
            return trimmed
        return _standing_out(runs, *_errors(quick(runs.subset(~trimmed)), runs, trimmed), _LOOSE_GAP)

    if len(runs.y) <= _MOST_STIFF and (gross := found(_worst_if_stiff(_scaled(fitted, runs.x), runs.y), simple)).any():
        return gross
    return found(_worst_if_fitted(fitted, runs), partial(adjusted, fitted))


def _is_steep(cleaner: Average, x: Array, suspects: Mask) -> Mask:
    """Mark the suspects where the other runs already rise sharply, as they do at the foot of a peak or a step."""

    def slopes(points: Array) -> Array:
        return np.array([np.linalg.norm(cleaner.gradient(point) * x.std(axis=0)) for point in points])

    steep = suspects.copy()
    steep[suspects] = slopes(x[suspects]) > _STEEP * slopes(x[evenly_spaced(len(x), _PROBES)]).mean()
    return steep


def _confirmed(cleaner: Average, runs: Runs, doubtful: Mask, foreseen: Array) -> Mask:
    """`foreseen` is each run's prediction from the others, doubtful ones included."""
    if cleaner.is_constant:  # the others say nothing of how the output varies
        return np.zeros(len(doubtful), bool)
    errors, means = _errors(cleaner, runs, doubtful)
    suspects = _standing_out(runs, errors, means, GAP)
    alone = isolated(suspects, _scaled(cleaner, runs.x), errors, means, runs.groups)
    is_gross = (np.abs(runs.y - means) > _GROSS * np.ptp(runs.y[~suspects])) & ~runs_away(errors, means)
    bad = suspects & (alone | is_gross) & ~_is_steep(cleaner, runs.x, suspects)
    others = np.abs(errors[~suspects])
    is_ragged = others.max() > _RAGGED * np.quantile(others, 0.8)
    # The runs on a feature predict each other. A search can also tie a few bad runs together, so more is needed.
    for side in (suspects & (errors > 0), suspects & (errors < 0)):
        share = np.mean((foreseen - means)[side] / (runs.y - means)[side]) if side.any() else 0.0
        if share > _FORESEEN and (side.mean() > _MANY or is_ragged or (alone & bad)[side].mean() <= 0.5):
            bad &= ~side
    return bad


def resisting(runs: Runs, fit: Fit, simple: Fit, adjusted: Callable[[Average, Runs], Average]) -> tuple[Average, Mask]:
    """Return the fit on the sound runs, and mark the others. `adjusted` fits runs from a fit on more."""
    far = lone_far_runs(runs.y)
    rest = runs.subset(~far) if far.any() else runs
    fitted, bad = fit(rest), np.zeros(len(rest.y), bool)
    if fitted.is_constant or rest.group_count < _FEWEST_RUNS:
        return fitted, far
    foreseen = _errors(fitted, rest, bad)[1]
    for _ in range(_ROUNDS):
        doubtful = bad.copy()
        doubtful[~bad] = _doubtful(fitted, rest.subset(~bad) if bad.any() else rest, simple, adjusted)
        if (doubtful == bad).all():
            break
        cleaner = fit(rest.subset(~doubtful))
        if ((confirmed := _confirmed(cleaner, rest, doubtful, foreseen)) <= bad).all():
            break
        fitted, bad = cleaner if (confirmed == doubtful).all() else fit(rest.subset(~confirmed)), confirmed
    far[~far] = bad
    return fitted, far
