"""What a match and its sample show: the modes, the inputs left undetermined, and the fit."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from uqbands.numerics.arrays import Array, Mask
from uqbands.numerics.parallel import one_blas_thread

from .calibration import Match
from .estimates import input_variances
from .proof import Proof, proof_of
from .sampling import Chain, sampled, share_of_prior

UNDETERMINED = 2 / 3  # of the prior
_SLICES = 40  # of the sample
_MIN_MODE = 0.02  # of the sample
_TIED = 0.9  # a correlation


class Mode(NamedTuple):
    inputs: Array
    share: float


@dataclass(frozen=True, eq=False)
class Findings:
    """Each is worked out when it is first asked for. Inputs are in the prior's order, with any constant ones."""

    match: Match

    @cached_property
    def proof(self) -> Proof:
        return proof_of(self.match)

    @cached_property
    @one_blas_thread()
    def chain(self) -> Chain:
        return sampled(self.match)

    @cached_property
    def sample(self) -> Array:
        return self.match.setting.law.physical(self.chain.u)

    @cached_property
    @one_blas_thread()
    def size(self) -> float:
        return share_of_prior(self.match, self.chain.mixture)

    @property
    @one_blas_thread()
    def _best(self) -> Array:
        return self.match.best

    @property
    def best(self) -> Array:
        return self.match.setting.law.physical(self._best)[0]

    @property
    def best_quantiles(self) -> Array:
        """The prior probability of a lower value than the best, for each random input."""
        return ndtr(self.match.setting.law.copula.scores(self._best)[0])

    @cached_property
    def _scores(self) -> Array:
        return self.match.setting.law.copula.scores(self.chain.u)

    @cached_property
    def shares_left(self) -> Array:
        """For each random input, the prior probability of the least set that holds 90% of the sample, over 90%.

        The sample is widened for the region's sake, so the input's own interval may leave less.
        """
        widths = np.diff(np.quantile(ndtr(self._scores), np.linspace(0, 1, _SLICES + 1), axis=0), axis=0)
        shares = np.sort(widths, axis=0)[: round(0.9 * _SLICES)].sum(axis=0) / 0.9
        within = np.ptp(ndtr(self.match.score_intervals), axis=0) / self.match.level
        within[self.match.setting.law.stepped] = 1  # a discrete input's interval holds whole steps
        return np.minimum(shares, within).clip(max=1)

    @property
    def is_undetermined(self) -> Mask:
        return self.shares_left > UNDETERMINED

    @property
    def is_blurred(self) -> Mask:
        """Mark the undetermined inputs that the mean's slopes at the best point would determine, were it exact."""
        peaks, law = self.match.peaks, self.match.setting.law
        exact = replace(peaks, variances=np.ones_like(peaks.variances))
        return self.is_undetermined & (input_variances(law, exact)[peaks.best[0]] < UNDETERMINED**2 / 4)

    @cached_property
    def ties(self) -> list[tuple[int, int, float]]:
        """The pairs of random inputs that the measurements fix together far better than apart."""
        correlations = np.atleast_2d(np.corrcoef(self._scores.T))
        pairs = [(*pair, float(correlations[pair])) for pair in combinations(range(len(correlations)), 2)]
        return sorted((pair for pair in pairs if abs(pair[2]) > _TIED), key=lambda pair: -abs(pair[2]))

    @cached_property
    @one_blas_thread()
    def modes(self) -> list[Mode]:
        """Peaks count as one if the point halfway between them fits too. The largest comes first."""
        match, peaks = self.match, self.match.peaks
        law, nearest = match.setting.law, self.chain.peaks
        discrete = [steps.place for steps in law.steps]
        is_its_own = (self.sample == law.physical(peaks.u)[nearest])[:, discrete].all(axis=1)
        shares = np.bincount(nearest, is_its_own, len(peaks.u)) / len(nearest)
        leaders: dict[int, float] = {}
        for peak in np.argsort(peaks.depths):
            halfway = (peaks.u[[peak, *leaders]] + peaks.u[peak]) / 2
            own, *scores = match.scores(halfway)
            are_alike = (peaks.u[list(leaders)] == peaks.u[peak])[:, law.stepped].all(axis=1)
            joined = np.flatnonzero(are_alike & (np.array(scores) <= max(own, match.setting.threshold(match.level))))
            leader = list(leaders)[joined[0]] if len(joined) else peak
            leaders[leader] = leaders.get(leader, 0) + shares[peak]
        kept = sorted((peak for peak, share in leaders.items() if share >= _MIN_MODE), key=lambda peak: -leaders[peak])
        return [Mode(x, leaders[peak]) for peak, x in zip(kept, law.physical(peaks.u[kept]), strict=True)]

    @cached_property
    @one_blas_thread()
    def fitted(self) -> tuple[Array, Array]:
        """The surrogate's mean for each measurement at the best point, and its error with the simulator's own."""
        likelihood = self.match.setting.final.likelihood
        surrogate, others = likelihood.surrogate, likelihood.discrepancy + likelihood.surrogate.interpolation_covariance
        return surrogate.means(self._best)[0], np.hypot(surrogate.widths(self._best)[0], np.sqrt(others.diagonal()))

    @property
    def residuals(self) -> Array:
        """Each measurement less that mean, over all the errors together."""
        means, errors = self.fitted
        return (self.match.measured - means) / np.hypot(errors, self.match.setting.measurements.errors)
