"""A fit that leaves bad runs out.

Bad runs hide each other, and a process explains them by noise or short lengthscales. So the worst runs are trimmed, a
quick fit on the rest predicts them, and only those that then stand out are put to a full fit without them.
"""

from collections.abc import Callable

import numpy as np

from uqbands.means.gp.average import Average
from uqbands.numerics.arrays import Array, Mask
from uqbands.numerics.outliers import GAP, isolated, most_bad, placeholders, standing_out
from uqbands.numerics.scaling import varies
from uqbands.protocols import Runs

Fit = Callable[[Runs], Average]

_FEWEST_RUNS = 12
_RUNS_AN_INPUT = 1.5  # with fewer, a surprise is no evidence
_ODD = 3.3  # times the usual error: without a run as odd, nothing is trimmed
_TRIMS, _ROUNDS = 3, 3
_LOOSE_GAP = 2.5  # a quick fit errs more than the full one will
_PROGRESS = 1.8  # trimming must widen the gap by as much, or it is given up


def _errors(fitted: Average, runs: Runs, left_out: Mask) -> tuple[Array, Array]:
    """Return every run's standardised error and its prediction, by a fit that has not seen it."""
    moments = np.empty((2, len(runs.y)))
    moments[:, ~left_out] = (
        fitted.with_deviation(runs.x[~left_out]) if fitted.training is None else fitted.training.left_out
    )
    if left_out.any():
        moments[:, left_out] = fitted.with_deviation(runs.x[left_out])
    deviations = moments[1] if runs.errors is None else np.hypot(moments[1], runs.errors)
    return (runs.y - moments[0]) / deviations, moments[0]


def _oddness(sizes: Array) -> float:
    rising = np.sort(sizes)
    return float(rising[-1] / (rising[int(0.7 * len(rising))] + 1e-300))


def _doubtful(fitted: Average, runs: Runs, quick: Callable[[Average, Runs], Average]) -> Mask:
    trimmed = np.zeros(len(runs.y), bool)
    sizes = np.abs(_errors(fitted, runs, trimmed)[0])
    for trim in range(_TRIMS if _oddness(sizes) > _ODD else 0):
        worst, before = sizes >= np.sort(sizes)[-most_bad(len(sizes))], _oddness(sizes)
        if (worst == trimmed).all() or worst.mean() > 0.5:
            break
        trimmed = worst
        sizes = np.abs(_errors(quick(fitted, runs.subset(~trimmed)), runs, trimmed)[0])
        if standing_out(sizes, GAP).any() or (_oddness(sizes) < _PROGRESS * before and not trim):
            break
    return standing_out(sizes, _LOOSE_GAP)


def _confirmed(cleaner: Average, runs: Runs, doubtful: Mask) -> Mask:
    if cleaner.is_constant:  # the others say nothing of how the output varies
        return np.zeros(len(doubtful), bool)
    errors, means = _errors(cleaner, runs, doubtful)
    rates = cleaner.relevance(runs.x.shape[1])
    z = runs.x * (rates + 0.3 * rates.max()) / np.where(varies(runs.x), np.ptp(runs.x, axis=0), np.inf)
    return isolated(standing_out(np.abs(errors)), z, errors, means, runs.groups)


def resisting(runs: Runs, fit: Fit, quick: Callable[[Average, Runs], Average]) -> tuple[Average, Mask]:
    """Return the fit on the sound runs, and mark the others. `quick` fits some runs, given a fit on more."""
    marked = placeholders(runs.y)
    rest = runs.subset(~marked) if marked.any() else runs
    fitted, bad = fit(rest), np.zeros(len(rest.y), bool)
    if fitted.is_constant or rest.group_count < max(_FEWEST_RUNS, _RUNS_AN_INPUT * len(fitted.columns)):
        return fitted, marked
    for _ in range(_ROUNDS):
        doubtful = bad.copy()
        doubtful[~bad] = _doubtful(fitted, rest.subset(~bad) if bad.any() else rest, quick)
        if (doubtful == bad).all():
            break
        cleaner = fit(rest.subset(~doubtful))
        if ((confirmed := _confirmed(cleaner, rest, doubtful)) <= bad).all():
            break
        fitted, bad = cleaner if (confirmed == doubtful).all() else fit(rest.subset(~confirmed)), confirmed
    marked[~marked] = bad
    return fitted, marked
