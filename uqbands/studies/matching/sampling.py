"""A sample of the posterior, by emcee, and the region's size, by importance sampling.

The walkers start on all the peaks. Half their moves are jumps drawn around those peaks, which weigh each mode however
far it lies from the others. The rest are differential evolution (ter Braak, 2006), which follows curved ridges.
"""

from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import chdtri, gammaln, logsumexp, softmax

from uqbands.numerics.arrays import Array, Indices, weighted_draw
from uqbands.numerics.imports import imported

from .calibration import Match
from .peaks import Peaks, precisions, slopes_of

_FREEDOM = 5  # degrees, of Student's laws
_WALKERS, _STEPS, _MIN_STEPS = 64, 120, 30  # in a round
_MIN_ROUNDS, _MAX_ROUNDS = 3, 9
_LAPLACE_POINTS = 100  # of a chain, that a peak's own shape counts for
_DRAWS, _MIN_DRAWS = 1024, 512
_KEPT_POINTS, _MIN_KEPT = 2500, 100
_ROUNDS_A_WAVE, _DRAWS_A_POINT, _CENTRES = 8, 5, 32
_MAX_R_HAT = 1.1  # Gelman et al. (2013)


@dataclass(frozen=True, eq=False)
class StudentMixture:
    centres: Array
    roots: Array  # the Cholesky factor of each one's inverse shape
    weights: Array

    @classmethod
    def around(cls, peaks: Peaks, temperature: float) -> Self:
        """Give each peak about its mass, and at least a little. One more law is as wide as the prior."""
        roots = np.linalg.cholesky(precisions(peaks.slopes, temperature * peaks.variances))
        masses = softmax(-(peaks.losses / temperature + (peaks.u**2).sum(axis=1)) / 2 - _log_determinants(roots))
        weights, size = np.append(0.85 * masses + 0.1 / len(masses), 0.05), peaks.u.shape[1]
        return cls(np.vstack([peaks.u, np.zeros(size)]), np.vstack([roots, np.eye(size)[None]]), weights)

    def nearest(self, u: Array) -> Indices:
        """Return the peak whose law is the likeliest to have drawn each point."""
        return self.log_densities(u)[:-1].argmax(axis=0)

    def refitted(self, u: Array) -> Self:
        """Add a law for the points around each peak, which Laplace's method may have misjudged."""
        nearest, added = self.nearest(u), []
        for peak in np.unique(nearest):
            points, root = u[nearest == peak], self._inverse_roots[peak]
            gaps = points - points.mean(axis=0)
            shape = (gaps.T @ gaps + _LAPLACE_POINTS * root.T @ root) / (len(points) + _LAPLACE_POINTS)
            added.append((points.mean(axis=0), np.linalg.cholesky(np.linalg.inv(shape)), 4 * len(points) / len(u)))
        centres, roots, weights = map(np.array, zip(*added, strict=True))
        both = np.vstack([centres, self.centres]), np.vstack([roots, self.roots]), np.append(weights, self.weights) / 5
        return type(self)(*both)

    def draw(self, count: int, generator: Any) -> Array:
        parts = generator.choice(len(self.weights), count, p=self.weights)
        z = generator.normal(size=(count, self.centres.shape[1]))
        z /= np.sqrt(generator.chisquare(_FREEDOM, (count, 1)) / _FREEDOM)
        return self.centres[parts] + np.vecmat(z, self._inverse_roots[parts])

    @cached_property
    def _inverse_roots(self) -> Array:
        return np.linalg.inv(self.roots)

    def log_densities(self, u: Array) -> Array:
        """Return each law's, with its weight: (laws, points)."""
        size, squares = u.shape[1], (((u - self.centres[:, None]) @ self.roots) ** 2).sum(axis=2)
        constant = gammaln((_FREEDOM + size) / 2) - gammaln(_FREEDOM / 2) - size / 2 * np.log(_FREEDOM * np.pi)
        heights = constant + np.log(self.weights) + _log_determinants(self.roots)
        return heights[:, None] - (_FREEDOM + size) / 2 * np.log1p(squares / _FREEDOM)

    def log_density(self, u: Array) -> Array:
        return logsumexp(self.log_densities(u), axis=0)

    def jump(self, u: Array, generator: Any) -> tuple[Array, Array]:
        """Return proposals, and the logarithm of Hastings' ratio."""
        proposed = self.draw(len(u), generator)
        return proposed, self.log_density(u) - self.log_density(proposed)


def _log_determinants(roots: Array) -> Array:
    return np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)


def _log_prior(u: Array) -> Array:
    return -((u**2).sum(axis=1) + u.shape[1] * np.log(2 * np.pi)) / 2


def temperature_of(match: Match) -> float:
    """Return what the log-likelihood must be divided by, for a normal posterior to agree with the calibrated region."""
    setting, peaks = match.setting, match.peaks
    determined = max(peaks.u.shape[1] - np.trace(peaks.covariances[peaks.best[0]]), 1)
    return max(setting.threshold(match.level) / chdtri(determined, 1 - match.level), 1.0)


class Diagnostics(NamedTuple):
    walkers: int
    steps: int
    acceptance: float
    effective_size: float
    r_hat: float
    temperature: float

    @property
    def have_converged(self) -> bool:
        return self.r_hat < _MAX_R_HAT


class Chain(NamedTuple):
    u: Array
    peaks: Indices  # the one that each point lies nearest to
    mixture: StudentMixture  # fitted to them
    diagnostics: Diagnostics


def _r_hat(chain: Array) -> float:
    """Compare the halves of all the walkers' paths (Gelman and Rubin, 1992), and return the worst unknown's."""
    halves = np.concatenate(np.split(chain[len(chain) % 2 :], 2), axis=1)
    within, between = halves.var(axis=0, ddof=1).mean(axis=0), halves.mean(axis=0).var(axis=0, ddof=1)
    return float(np.sqrt(1 - 1 / len(halves) + between / (within + 1e-300)).max())


def _near_region(match: Match, u: Array) -> Array:
    """Drop the points that lie farthest outside the region, until it holds the level's share of the rest."""
    passed = match.passed(u)
    inside = np.count_nonzero(passed < match.setting.rank(match.level))
    return u[np.sort(np.lexsort([match.scores(u), passed])[: max(ceil(inside / match.level), _MIN_KEPT)])]


def sampled(match: Match) -> Chain:
    """Walk in rounds until the walkers agree. The later half is kept, and the next jumps are fitted to it."""
    emcee, setting, temperature = imported("emcee"), match.setting, temperature_of(match)
    first, generator = StudentMixture.around(match.peaks, temperature), np.random.default_rng([setting.seed, 3])
    size = setting.law.dimension
    walkers, steps = max(_WALKERS, 4 * size), max(round(_STEPS * setting.effort), _MIN_STEPS)
    most_rounds, most_points = (round(most * np.sqrt(setting.effort)) for most in (_MAX_ROUNDS, _KEPT_POINTS))

    def log_posterior(u: Array) -> Array:
        return _log_prior(u) - match.scores(u) / (2 * temperature)

    draws = first.draw(8 * walkers, generator)
    starts = draws[weighted_draw(softmax(log_posterior(draws) - first.log_density(draws)), walkers, generator)]
    state, mixture = emcee.State(starts, random_state=np.random.RandomState(setting.seed).get_state()), first
    rounds: list[Array] = []
    while True:
        moves = [emcee.moves.MHMove(mixture.jump), emcee.moves.DEMove()]
        sampler = emcee.EnsembleSampler(walkers, size, log_posterior, moves=moves, vectorize=True)
        state = sampler.run_mcmc(state, steps, skip_initial_state_check=True)
        rounds.append(sampler.get_chain())
        chain = np.vstack(rounds[len(rounds) // 2 :])
        mixture = first.refitted(chain.reshape(-1, size))
        if len(rounds) >= _MIN_ROUNDS and (_r_hat(chain) < _MAX_R_HAT or len(rounds) >= most_rounds):
            break
    with np.errstate(invalid="ignore"):  # a walker that never moved has no autocorrelation, and counts as one point
        times = np.nan_to_num(emcee.autocorr.integrated_time(chain, tol=0), nan=len(chain))
    u, acceptance = chain.reshape(-1, size), float(sampler.acceptance_fraction.mean())
    u = generator.permutation(u)[: max(most_points, 5 * _MIN_KEPT)]
    kept, effective = _near_region(match, u), 1 / (1 / len(u) + max(times.max() - 1, 0) / chain[..., 0].size)
    found = acceptance, effective * len(kept) / len(u), _r_hat(chain), temperature
    return Chain(kept, first.nearest(kept), mixture, Diagnostics(walkers, steps * len(rounds), *found))


def _along_region(match: Match, u: Array) -> StudentMixture:
    """Put a law at each of these points, with the posterior's own shape there."""
    likelihood = match.setting.final.likelihood
    slopes = slopes_of(likelihood.means, match.setting.law, u, likelihood.means(u))
    variances = temperature_of(match) * likelihood.variances(likelihood.scales(u))
    return StudentMixture(u, np.linalg.cholesky(precisions(slopes, variances)), np.full(len(u), 1 / len(u)))


def from_region(match: Match, count: int, generator: np.random.Generator) -> Array:
    """Draw distinct points from the prior within the region of the band's mean, by adaptive importance sampling.

    Each round draws around the points that the earlier ones reached least well, and so follows a curved ridge to its
    ends. The weights are for all the rounds together (Cornuet et al., 2012).
    """
    mixtures = [StudentMixture.around(match.peaks, temperature_of(match))]
    u, weights, threshold = match.peaks.u[:0], np.empty(0), match.setting.threshold(match.level)
    for _ in range(_ROUNDS_A_WAVE):
        drawn = mixtures[-1].draw(_DRAWS_A_POINT * count, generator)
        if not len(u := np.vstack([u, drawn[match.scores(drawn) <= threshold]])):
            break
        weights = softmax(_log_prior(u) - logsumexp([mixture.log_density(u) for mixture in mixtures], axis=0))
        mixtures.append(_along_region(match, u[weighted_draw(weights, min(_CENTRES, len(u)), generator)]))
    return u[weighted_draw(weights, count, generator)] if len(u) >= count else mixtures[-1].draw(count, generator)


def share_of_prior(match: Match, mixture: StudentMixture) -> float:
    """Return about the prior probability of the region."""
    generator = np.random.default_rng([match.setting.seed, 2])
    u = mixture.draw(max(round(_DRAWS * match.setting.effort), _MIN_DRAWS), generator)
    return min(float(np.mean(np.exp(_log_prior(u) - mixture.log_density(u)) * match.contains(u))), 1.0)
