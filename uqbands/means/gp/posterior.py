"""One Gaussian process conditioned on the runs: exactly or, for a large design, through inducing points."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import blas, solve_triangular

from uqbands.numerics.arrays import Array, cached_rows, in_blocks
from uqbands.numerics.kernels import pivoted_cholesky
from uqbands.numerics.warps import Warp
from uqbands.protocols import Prediction
from uqbands.storable import storable

from .covariance import Covariance, Cross
from .likelihood import inverse_root, nugget, output_warp, regress
from .observations import Observations

EXACT_GROUPS = 3000
INDUCING_POINTS = 1500


class _Conditioning(NamedTuple):
    whitening: Array  # lower triangular; the runs explain |whitening·k|² of the prior variance
    constant_weights: Array
    constant_deviation: float


@storable("gp-posterior")
@dataclass(frozen=True, eq=False)
class Posterior:
    """Over scaled inputs. An exact one keeps its groups' `sizes`, from which its n×n factor can be rebuilt."""

    covariance: Covariance
    anchors: Array
    weights: Array
    constant: float
    amplitude: float
    noise: float
    sizes: Array | None
    sparse_whitening: Array | None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_cross", "_conditioning")}

    @cached_property
    def warp(self) -> Warp:
        return output_warp(self.covariance.parameters)

    @cached_property
    def _cross(self) -> Cross:
        return self.covariance.against(self.anchors)

    @cached_property
    def _conditioning(self) -> _Conditioning:
        if self.sizes is None:
            return _Conditioning(np.asfortranarray(self.sparse_whitening), np.zeros(len(self.anchors)), 0.0)
        whitening = inverse_root(self._cross(self.anchors), self.noise / self.sizes)
        ones = whitening.sum(axis=1)
        deviation = float(ones @ ones) ** -0.5
        return _Conditioning(whitening, deviation * ones @ whitening, deviation)

    def mean(self, u: Array) -> Array:
        def block_mean(block: Array) -> Array:
            return self._cross(self.covariance.points(block)) @ self.weights

        return self.warp.inverse(self.constant + in_blocks(block_mean, u, cached_rows(len(self.anchors))))

    def with_deviation(self, u: Array) -> Prediction:
        """Return the mean, and the deviation of a new run: noise included."""
        rows = cached_rows(len(self.anchors))
        if len(u) == 1:
            mean, deviation = self.unwarped(*self._moments(u))
            return Prediction(mean[None], deviation[None])
        return self.unwarped(*in_blocks(lambda block: np.array(self._moments(block)), u, rows))

    def unwarped(self, mean: Array, variance: Array) -> Prediction:
        """Add the noise, and undo the warp to first order: its exact image would blow rare large errors up."""
        deviation = np.sqrt(self.amplitude * (np.maximum(variance, 0) + self.noise))
        if not self.warp.curvature:
            return Prediction(mean, deviation)
        y = self.warp.inverse(mean)
        return Prediction(y, deviation / self.warp.slope(y))

    def _moments(self, u: Array) -> tuple[Array, Array]:
        whitening, constant_weights, constant_deviation = self._conditioning
        points = self.covariance.points(u)
        cross, prior = self._cross(points), self.covariance.variance(points)
        if len(u) == 1:  # a matrix product would first repack the whole factor, and scalars are quicker than arrays
            cross, prior = cross[0], prior if isinstance(prior, float) else prior[0]
        mean, unknown_constant = cross @ self.weights + self.constant, constant_deviation - cross @ constant_weights
        if len(u) == 1:
            explained = blas.dtrmv(whitening, cross, lower=1, overwrite_x=1)
        else:
            explained = blas.dtrmm(1.0, whitening, cross.T, lower=1, overwrite_b=1).T
        return mean, prior - np.vecdot(explained, explained) + unknown_constant**2


def condition(covariance: Covariance, data: Observations, seed: int) -> tuple[Posterior, Prediction]:
    """Return the posterior, and its prediction of each group from the others, in closed form."""
    points = covariance.points(data.u)
    z = output_warp(covariance.parameters).forward(data.y)
    noise = nugget(covariance.parameters, float(np.mean(covariance.variance(points))))
    solve = _exact if len(points) <= EXACT_GROUPS else _sparse
    while True:
        try:
            posterior, residuals, precisions = solve(covariance, points, z, data, noise, seed)
            break
        except np.linalg.LinAlgError:  # more runs than the search saw can need a larger nugget
            noise *= 10
    return posterior, posterior.unwarped(data.averages(z) - residuals, 1 / precisions - noise / data.sizes)


def _exact(
    covariance: Covariance, points: Array, z: Array, data: Observations, noise: float, seed: int
) -> tuple[Posterior, Array, Array]:
    whitening = inverse_root(covariance.against(points)(points), noise / data.sizes)
    fit = regress(whitening, z, data, noise)
    precisions = np.maximum(np.einsum("ij,ij->j", whitening, whitening) - fit.constant_weights**2, 1e-30)
    posterior = Posterior(covariance, points, fit.weights, fit.constant, fit.amplitude, noise, data.sizes, None)
    return posterior, fit.weights / precisions, precisions


def _sparse(
    covariance: Covariance, points: Array, z: Array, data: Observations, noise: float, seed: int
) -> tuple[Posterior, Array, Array]:
    """The fully independent training conditional (Snelson and Ghahramani, 2006), in blocks of rows."""
    pool = points[np.random.default_rng(seed).permutation(len(points))[:EXACT_GROUPS]]
    factor, order = pivoted_cholesky(covariance.against(pool)(pool), noise / 100, INDUCING_POINTS)
    rank = factor.shape[1]
    anchors, to_features = pool[order[:rank]], solve_triangular(factor[:rank], np.eye(rank), lower=True)
    cross, blocks = covariance.against(anchors), [slice(start, start + 1000) for start in range(0, len(points), 1000)]
    averages = data.averages(z)
    constant, scatter = float(averages.mean()), z - averages[data.groups]

    def features(rows: slice, mapping: Array) -> Array:
        return blas.dtrmm(1.0, mapping, cross(points[rows]).T, lower=1, overwrite_b=1).T

    information, moment, row_noise = np.zeros((rank, rank)), np.zeros(rank), noise / data.sizes
    for rows in blocks:
        phi = features(rows, to_features)
        row_noise[rows] += np.maximum(covariance.variance(points[rows]) - np.vecdot(phi, phi), 0)
        moment += (averages[rows] - constant) / row_noise[rows] @ phi
        phi /= np.sqrt(row_noise[rows])[:, None]
        information += phi.T @ phi
    root = inverse_root(information, np.ones(rank))
    to_posterior = np.asfortranarray(root @ to_features)
    weights = root @ moment

    misfits, leverages = averages - constant, np.empty(len(points))
    for rows in blocks:
        phi = features(rows, to_posterior)
        misfits[rows] -= phi @ weights
        leverages[rows] = np.minimum(np.vecdot(phi, phi) / row_noise[rows], 1 - 1e-9)
    amplitude = float((averages - constant) @ (misfits / row_noise) + data.precisions @ scatter**2 / noise) / len(z)

    # I − root'root = T'T for a lower triangular T: Cholesky's factor of the matrix read backwards.
    explained = (1 + 1e-12) * np.eye(rank) - root.T @ root
    whitening = np.linalg.cholesky(explained[::-1, ::-1]).T[::-1, ::-1] @ to_features
    posterior = Posterior(covariance, anchors, weights @ to_posterior, constant, amplitude, noise, None, whitening)
    return posterior, misfits / (1 - leverages), (1 - leverages) / row_noise
