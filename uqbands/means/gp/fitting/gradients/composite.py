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

from uqbands.means.gp.expansion import CONSTANT_VARIANCE
from uqbands.means.gp.fitting.parameters import NUGGET_FLOOR
from uqbands.numerics.arrays import Array

from .blocks import Pairs, Sensitivities, invert_each
from .observations import SlopeData, Warped
from .parameters import SlopeModel

_INDEFINITE = 1e9  # a loss from which a line search steps back


class Blocks(NamedTuple):
    """The d + 1 processes, conditioned: the values' comes first."""

    warped: Warped
    pairs: Pairs
    noises: Array
    inverses: Array
    weights: Array
    loss: float

    @property
    def precisions(self) -> Array:
        """Of each value and derivative, given the rest of its block."""
        return self.inverses.diagonal(axis1=1, axis2=2)


def conditioned_blocks(model: SlopeModel, data: SlopeData) -> Blocks:
    kernel, warped, runs = model.kernel, model.warped(data), len(data.y)
    whole = (pairs := Pairs.of(kernel, warped.v, warped.v)).blocks()
    whole[0] += pairs.radial[0] + kernel.trend * pairs.a.T @ pairs.b + CONSTANT_VARIANCE
    noises = np.vstack([np.exp(model.parameters.noise) / data.precisions, np.outer(model.slope_noises, np.ones(runs))])
    diagonals, known = np.einsum("aii->ai", blocks := whole[..., :runs]), np.vstack([np.ones(runs, bool), data.known])
    diagonals += noises + model.floor + NUGGET_FLOOR * diagonals
    diagonals[0] += data.observed.min_noise / data.precisions
    if has_gaps := not known.all():  # a missing derivative becomes a zero that is independent of all else
        blocks *= known[:, :, None] & known[:, None]
        diagonals[~known] = 1.0
    if not invert_each(whole, pivots := np.empty(known.shape)):
        raise np.linalg.LinAlgError
    if has_gaps:
        diagonals[~known] = 0.0
    weights = np.matvec(blocks, observed := np.vstack([warped.z, warped.slopes]))
    jacobian = ((warped.log_slope - data.log_stretches) * known).sum() + np.log(warped.input_stretch[data.known]).sum()
    loss = float(np.vdot(weights, observed) / 2 - np.log(pivots).sum() - jacobian)
    return Blocks(warped, pairs, noises, whole, weights, loss)


def loss_gradient(model: SlopeModel, data: SlopeData, blocks: Blocks) -> Array:
    """Differentiate in reverse: from the blocks to the kernel, and from the points and the data to the warps."""
    (v, z, slopes, stretch, _), kernel, weights = blocks.warped, model.kernel, blocks.weights
    by, found = (
        Sensitivities.of(blocks.pairs, blocks.inverses, weights),
        model.split(gradient := np.empty(len(model.vector))),
    )
    by_q = -(by.radial * blocks.pairs.radial[1:]).sum(axis=0)[:, : len(z)] / 2
    np.fill_diagonal(by_q, 0)
    by_distance, by_trend = 2 * (v * by_q.sum(axis=1) - v @ by_q), kernel.trend * v @ by.radial[0, :, : len(z)]
    by_metric = (by_distance + by.pulls) @ v.T + np.diag(by.diagonal)
    found.amplitude[:] = np.vdot(by.radial, blocks.pairs.radial[:3])
    found.inverse_lengthscale[:] = 2 * kernel.inverse_lengthscales**2 * by_metric.diagonal()
    found.direction[:] = 2 * np.vecdot(kernel.directions @ by_metric, kernel.directions)
    found.term_weight[:], found.term_inverse_lengthscale[:] = by.weights, by.inverse_lengthscales
    found.trend[:] = by.trends.sum() + np.vdot(by_trend, v)
    by_noise = np.vecdot(blocks.precisions - weights**2, blocks.noises) / 2
    found.noise[:], found.slope_noise[:] = by_noise[0], by_noise[1:]

    by_v = kernel.metric @ (2 * by_distance + by.pulls) + 2 * by_trend + by.points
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
