"""What the peaks say of a quantity, be it an input or a prediction: nested intervals, which calibration picks from."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from uqbands.numerics.arrays import Array
from uqbands.studies.rare.law import Law

from .likelihood import Likelihood
from .peaks import Peaks, slopes_of
from .surrogate import Surrogate

Kriging = Callable[[Array], Array]


class Estimates(NamedTuple):
    """A normal law at each peak: (peaks, quantities). A lower peak's intervals start later, by its handicap."""

    peaks: Peaks
    centres: Array
    variances: Array

    def scores(self, truths: Array) -> Array:
        """Return, for each measurement, the least score at which an interval holds its truth."""
        distances = (truths[self.peaks.owners] - self.centres) ** 2 / self.variances
        return self.peaks.least(distances + self.peaks.handicaps[:, None])

    def bounds(self, scores: Array) -> Array:
        """Return (2 sides, scores, quantities), for the peaks of one measurement."""
        room = scores - self.peaks.handicaps[:, None, None]
        reach = np.where(room >= 0, np.sqrt(np.abs(room) * self.variances[:, None]), -np.inf)
        return np.array([(self.centres[:, None] - reach).min(axis=0), (self.centres[:, None] + reach).max(axis=0)])


def _spread(slopes: Array, peaks: Peaks) -> Array:
    return np.einsum("pkq,pkq->pq", peaks.covariances @ slopes, slopes)


def _with_draws(
    peaks: Peaks, centres: Array, variances: Array, values: Array, beside: Array | float = 0.0
) -> Estimates:
    """A broad posterior is seldom normal. So replace its peaks' laws by the one that has its draws' central 90%.

    The `values` are (those posteriors, draws, quantities), and each has a further variance `beside`.
    """
    (low, high), owners = np.quantile(values, [0.05, 0.95], axis=1, method="hazen"), peaks.draws.owners
    is_broad = np.isin(peaks.owners, owners)
    places = np.searchsorted(owners, peaks.owners[is_broad])
    centres[is_broad] = ((low + high) / 2)[places]
    variances[is_broad] = (((high - low) / (2 * ndtri(0.95))) ** 2 + beside)[places]
    return Estimates(peaks, centres, variances + (1e-12 * centres) ** 2 + 1e-200)


def input_variances(law: Law, peaks: Peaks) -> Array:
    """Return those of each input's normal score around each peak. A discrete input keeps its prior's."""
    variances = _spread(slopes_of(law.copula.scores, law, peaks.u, law.copula.scores(peaks.u)), peaks)
    variances[:, law.stepped] = 1
    return variances


def of_inputs(law: Law, peaks: Peaks) -> Estimates:
    """They are for each input's normal score, so that no interval leaves the prior's range."""
    scores, variances, u = law.copula.scores(peaks.u), input_variances(law, peaks), peaks.draws.u
    drawn = law.copula.scores(u.reshape(-1, law.dimension)).reshape(u.shape)
    beside = np.where(np.isin(np.arange(law.dimension), law.stepped), 0.01, 0.0)
    return _with_draws(peaks, scores.copy(), variances, drawn, beside)


class Forecast:
    """The system's outputs at further probes. The errors there are kriged from the residuals at the measurements."""

    def __init__(self, likelihood: Likelihood, target: Surrogate) -> None:
        self._likelihood, self._target = likelihood, target
        measurements, probes = likelihood.measurements, target.probes
        correlation = likelihood.surrogate.correlation(target, likelihood.plausible)
        self._of_surrogate = (correlation * likelihood.typical @ likelihood.basis).T
        self._of_simulator = (measurements.discrepancy(target.design, probes) @ likelihood.basis).T
        self._tolerances = measurements.tolerances[probes.outputs]

    def _at(self, u: Array, residuals: Array, scales: Array) -> tuple[Array, Array, Array, Kriging]:
        """Return the surrogate's means, the system's, its variances, and what turns residuals into their difference."""
        first, second = self._of_surrogate, self._of_simulator
        means, widths = self._target.means(u), self._target.widths(u)
        factors, inverses = widths * scales[:, None], 1 / self._likelihood.variances(scales)

        def kriged(values: Array) -> Array:
            weighted = values * inverses[:, None]
            return factors[:, None] * (weighted @ first) + weighted @ second

        explained = factors**2 * (inverses @ first**2) + 2 * factors * (inverses @ (first * second))
        left = np.maximum(widths**2 + self._tolerances**2 - explained - inverses @ second**2, 0)
        return means, means + kriged(residuals[:, None])[:, 0], left, kriged

    def at_peaks(self, peaks: Peaks) -> Array:
        return self._at(peaks.u, peaks.residuals, peaks.scales)[1]

    def __call__(self, peaks: Peaks) -> Estimates:
        target, draws = self._target, peaks.draws
        means, centres, left, kriged = self._at(peaks.u, peaks.residuals, peaks.scales)
        variances = left + _spread(slopes_of(target.means, target.law, peaks.u, means) - kriged(peaks.slopes), peaks)
        values = beside = np.empty((*draws.scales.shape, len(target.probes)))
        if len(draws.owners):
            found = self._at(*(np.concatenate(part) for part in draws[1:]))
            values, beside = (part.reshape(values.shape) for part in found[1:3])
        return _with_draws(peaks, centres, variances, values, beside.mean(axis=1))
