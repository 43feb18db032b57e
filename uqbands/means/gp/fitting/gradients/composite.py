"""The parameters, by a composite likelihood (Varin, Reid and Firth, 2011).

The values, and the derivatives along each input, are taken for d + 1 separate processes, each with the covariance that
the joint one gives it. That costs d·n³ in place of (d·n)³. It also asks for no agreement between the columns, so that
a wrong one spoils no other.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from uqbands.means.gp.expansion import CONSTANT_VARIANCE, SlopeKernel
from uqbands.means.gp.fitting.parameters import NUGGET_FLOOR
from uqbands.numerics.arrays import Array
from uqbands.numerics.blas import LOWER, lauum
from uqbands.numerics.compiled import compiled
from uqbands.numerics.linear import invert_root

from .observations import SlopeData, Warped
from .parameters import SlopeModel

_INDEFINITE = 1e9  # a loss from which a line search steps back


@compiled
def _invert_each(matrices: Array, pivots: Array) -> bool:
    """Invert symmetric matrices in place, and tell if all are definite. The `pivots` multiply to |K|^−½."""
    size = matrices.shape[1]
    for place in range(len(matrices)):
        matrix = matrices[place]
        if not invert_root(matrix, size):
            return False
        for i in range(size):
            pivots[place, i] = matrix[i, i]
        lauum(LOWER, size, matrix)
        for i in range(size):
            for j in range(i):
                matrix[i, j] = matrix[j, i]
    return True


class Pairs(NamedTuple):
    """Between two sets of points. All but the first are (d, points, points)."""

    radial: Array
    pulls: Array  # Mδ
    gaps: Array  # δ
    squares: Array  # (ψδ)²
    terms: Array
    term_slopes: Array  # the terms' derivatives in both points

    def fill_slope_blocks(self, kernel: SlopeKernel, blocks: Array) -> None:
        """Fill in the covariance of each input's derivatives with themselves."""
        np.multiply(self.pulls, self.pulls, out=blocks)
        blocks *= -self.radial[2]
        blocks += kernel.metric.diagonal()[:, None, None] * self.radial[1]
        blocks += self.term_slopes
        blocks += kernel.trend


def pairs_of(kernel: SlopeKernel, a: Array, b: Array) -> Pairs:
    pulls, gaps = (kernel.metric @ a)[:, :, None] - (kernel.metric @ b)[:, None], a[:, :, None] - b[:, None]
    squared = kernel.term_inverse_lengthscales[:, None, None] ** 2
    squares = gaps * gaps * squared
    terms = np.exp(np.log(kernel.term_weights)[:, None, None] - np.minimum(squares, 300) / 2)
    return Pairs(kernel.radial(a, b), pulls, gaps, squares, terms, (1 - squares) * terms * squared)


class Blocks(NamedTuple):
    """The d + 1 processes, conditioned: the values' comes first."""

    warped: Warped
    pairs: Pairs
    noises: Array
    inverses: Array
    weights: Array
    loss: float


def conditioned_blocks(model: SlopeModel, data: SlopeData) -> Blocks:
    kernel, warped, (inputs, runs) = model.kernel, model.warped(data), data.u.shape
    pairs, blocks, v = pairs_of(kernel, warped.v, warped.v), np.empty((inputs + 1, runs, runs)), warped.v
    blocks[0] = pairs.radial[0] + pairs.terms.sum(axis=0) + kernel.trend * v.T @ v + CONSTANT_VARIANCE
    pairs.fill_slope_blocks(kernel, blocks[1:])
    noises = np.vstack([np.exp(model.parameters.noise) / data.precisions, np.outer(model.slope_noises, np.ones(runs))])
    diagonals, known = blocks.reshape(inputs + 1, -1)[:, :: runs + 1], np.vstack([np.ones(runs, bool), data.known])
    diagonals += noises + model.floor + NUGGET_FLOOR * diagonals
    diagonals[0] += data.observed.min_noise / data.precisions
    if not (is_whole := known.all()):
        blocks *= (both := known[:, :, None] & known[:, None])
        diagonals[~known] = 1.0
    if not _invert_each(blocks, pivots := np.empty(known.shape)):
        raise np.linalg.LinAlgError
    if not is_whole:
        blocks *= both
    weights = np.matvec(blocks, observed := np.vstack([warped.z, warped.slopes]))
    jacobian = ((warped.log_slope - data.log_stretches) * known).sum() + np.log(warped.input_stretch[data.known]).sum()
    loss = float(np.vdot(weights, observed) / 2 - np.log(pivots).sum() - jacobian)
    return Blocks(warped, pairs, noises, blocks, weights, loss)


def loss_gradient(model: SlopeModel, data: SlopeData, blocks: Blocks) -> Array:
    """Differentiate in reverse, from ∂loss/∂K = (K⁻¹ − αα')/2 (Rasmussen and Williams, 2006, eq. 5.9)."""
    (v, z, slopes, stretch, _), pairs, kernel, weights = blocks.warped, blocks.pairs, model.kernel, blocks.weights
    by_cell = blocks.inverses - weights[:, :, None] * weights[:, None]
    by_cell /= 2
    of_values, of_slopes, metric = by_cell[0], by_cell[1:], kernel.metric
    found = model.split(gradient := np.empty(len(model.vector)))

    pulled = of_slopes * pairs.pulls
    by_radial = np.array(
        [of_values, np.tensordot(metric.diagonal(), of_slopes, 1), -np.einsum("aij,aij->ij", pulled, pairs.pulls)]
    )
    by_q = -(by_radial * pairs.radial[1:]).sum(axis=0) / 2
    np.fill_diagonal(by_q, 0)
    laplacian, by_pull = np.diag(by_q.sum(axis=1)) - by_q, -4 * np.vecdot(pulled, pairs.radial[2])
    by_metric = (2 * v @ laplacian + by_pull) @ v.T + np.diag(np.tensordot(of_slopes, pairs.radial[1]))
    found.amplitude[:] = np.vdot(by_radial, pairs.radial[:3])
    found.inverse_lengthscale[:] = 2 * kernel.inverse_lengthscales**2 * by_metric.diagonal()
    found.direction[:] = 2 * np.vecdot(kernel.directions @ by_metric, kernel.directions)

    squared, flat = kernel.term_inverse_lengthscales**2, (len(v), -1)
    by_term_slope = np.vecdot(of_slopes.reshape(flat), pairs.term_slopes.reshape(flat))
    by_square = pairs.terms * (of_slopes * (pairs.squares - 3) * squared[:, None, None] - of_values)  # twice that
    found.term_weight[:] = by_term_slope + np.tensordot(pairs.terms, of_values)
    found.term_inverse_lengthscale[:] = np.vecdot(by_square.reshape(flat), pairs.squares.reshape(flat))
    found.term_inverse_lengthscale[:] += 2 * by_term_slope
    found.trend[:] = kernel.trend * (of_slopes.sum() + np.vdot(v @ of_values, v))
    by_noise = np.vecdot(np.einsum("aii->ai", by_cell), blocks.noises)
    found.noise[:], found.slope_noise[:] = by_noise[0], by_noise[1:]

    by_v = metric @ (4 * v @ laplacian + by_pull) + 2 * kernel.trend * v @ of_values
    by_v += 2 * squared[:, None] * np.vecdot(by_square, pairs.gaps)
    by_log_slope, (kappas, kappa, power), moved = weights[1:] * slopes - data.known, model.warps, data.u / stretch
    found.input_curvature[:] = (1 - kappas**2) * (np.vecdot(by_log_slope, moved) + np.vecdot(by_v, moved - v) / kappas)
    by_log_slope, raised, moved = by_log_slope.sum(axis=0) - 1, 1 + kappa * power * z, data.y / (1 + kappa * data.y)
    logarithm = np.log1p(kappa * data.y)
    found.curvature[:] = weights[0] @ (raised * moved - z) / kappa + (power - 1) * by_log_slope @ moved
    found.curvature[:] *= 1 - kappa**2
    found.power[:] = weights[0] @ (logarithm * raised / kappa - z) / power + by_log_slope @ logarithm
    return gradient


def likeliest(models: Sequence[SlopeModel], data: SlopeData) -> SlopeModel:
    return min(models, key=lambda model: conditioned_blocks(model, data).loss)


def maximised(model: SlopeModel, data: SlopeData, evaluations: int) -> SlopeModel:
    """Go toward the posterior's mode by L-BFGS, in units of each parameter's typical step."""
    steps = model.table[:, 1]

    def loss(scaled: Array) -> tuple[float, Array]:
        trial = model.at(scaled * steps)
        try:
            blocks = conditioned_blocks(trial, data)
        except np.linalg.LinAlgError:
            return _INDEFINITE, np.zeros(len(steps))
        prior, prior_gradient = trial.prior_loss()
        return blocks.loss + prior, (loss_gradient(trial, data, blocks) + prior_gradient) * steps

    options = {"maxfun": evaluations, "maxcor": 30, "ftol": 1e-6}
    bounds = model.table[:, -2:] / steps[:, None]
    found = minimize(loss, model.vector / steps, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return replace(model, vector=found.x * steps, loss=float(found.fun))
