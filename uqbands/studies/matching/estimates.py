"""What the peaks say of a quantity, be it an input or a prediction: nested intervals, which calibration picks from."""

from typing import NamedTuple

import numpy as np

from uqbands.numerics.arrays import Array
from uqbands.studies.rare.law import Law

from .likelihood import Likelihood
from .peaks import Peaks, slopes_of
from .surrogate import Surrogate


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


def of_inputs(law: Law, peaks: Peaks) -> Estimates:
    """They are for each input's normal score, so that no interval leaves the prior's range."""
    scores = law.copula.scores(peaks.u)
    variances = _spread(slopes_of(law.copula.scores, law, peaks.u, scores), peaks)
    variances[:, law.stepped] = 1
    return Estimates(peaks, scores, variances + 1e-300)


class Forecast:
    """The system's outputs at further probes. The errors there are kriged from the residuals at the measurements."""

    def __init__(self, likelihood: Likelihood, target: Surrogate) -> None:
        self._likelihood, self._target = likelihood, target
        measurements, probes = likelihood.measurements, target.probes
        correlation = likelihood.surrogate.correlation(target, likelihood.plausible)
        self._of_surrogate = (correlation * likelihood.typical @ likelihood.basis).T
        self._of_simulator = (measurements.discrepancy(target.design, probes) @ likelihood.basis).T
        self._tolerances = measurements.tolerances[probes.outputs]

    def __call__(self, peaks: Peaks) -> Estimates:
        target, first, second = self._target, self._of_surrogate, self._of_simulator
        means, widths = target.means(peaks.u), target.widths(peaks.u)
        factors, inverses = widths * peaks.scales[:, None], 1 / peaks.variances

        def kriged(values: Array) -> Array:
            weighted = values * inverses[:, None]
            return factors[:, None] * (weighted @ first) + weighted @ second

        slopes = slopes_of(target.means, target.law, peaks.u, means) - kriged(peaks.slopes)
        explained = factors**2 * (inverses @ first**2) + 2 * factors * (inverses @ (first * second))
        left = widths**2 + self._tolerances**2 - explained - inverses @ second**2
        centres = means + kriged(peaks.residuals[:, None])[:, 0]
        rounding = (1e-12 * centres) ** 2 + 1e-200
        return Estimates(peaks, centres, _spread(slopes, peaks) + np.maximum(left, 0) + rounding)
