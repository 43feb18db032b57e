"""From a candidate's parameters to its posterior, and to its prediction of each group of runs from the others."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import blas, solve_triangular

from uqbands.means.gp.covariance import NO_SPARE, Axes
from uqbands.means.gp.posterior import Posterior, Warp, covariances, warp_records
from uqbands.means.gp.structure import Structure
from uqbands.numerics.arrays import Array, Indices
from uqbands.numerics.compiled import compiled
from uqbands.numerics.kernels import pivoted_cholesky
from uqbands.numerics.linear import inverse_root
from uqbands.numerics.warps import unwarped

from .likelihood import Process, evaluate
from .observations import Observations
from .parameters import ROW, Candidate, layout_of

EXACT_SITES = 3000  # a factor of this size takes a second and 72 MB
INDUCING_POINTS = EXACT_SITES // 2
_ROWS_AT_ONCE = 1000
_MIN_UNSTATED = 1e-3  # of the noise, so that a standard deviation is never zero


class _Solution(NamedTuple):
    """`block` gives the entries of P, the inverse covariance without the constant's part, between some sites."""

    sites: Array
    weights: Array
    constant: float
    amplitude: float
    sparse_whitening: Array | None
    alpha: Array  # P z̄
    diagonal: Array  # of P
    block: Callable[[Indices], Array]


class Conditioned(NamedTuple):
    posterior: Posterior
    left_out: Array  # (2, sites): each one's mean and standard deviation, in the user's units, from the other groups
    noise_std: float  # in the user's units, at the median output


def condition(candidate: Candidate, data: Observations, seed: int) -> Conditioned:
    structure, parameters = candidate.structure, candidate.parameters.copy()
    process = Process.of(structure, data.packed)
    while True:
        theta, state = parameters[layout_of(structure, data.dimension).present], process.states[0]
        try:
            is_exact = data.site_count <= EXACT_SITES
            found = _exact(process, data, theta) if is_exact else _sparse(process, data, theta, structure, seed)
            break
        except np.linalg.LinAlgError:  # more runs than the search saw can need a larger nugget
            if not np.isnan(candidate.bounds[0, ROW.noise, 0]):
                raise ValueError(
                    f"with noise={state['free_noise']:.3g} the covariance of these runs cannot be factorised: "
                    "give a larger one, or leave it to be estimated"
                ) from None
            parameters[ROW.noise, 0] = np.log(10 * state["noise"])
    process.axes["asinh_scale"], process.axes["centre"], process.axes["scale"] = data.inputs
    asinh_scale, centre, scale = (float(field[0]) for field in data.output)
    warp = Warp.of(asinh_scale, centre, scale, float(state["curvature"]), float(state["power"]))
    residuals, variances = leave_group_out(found.alpha, found.diagonal, found.block, data.groups)
    # A new run brings its own standard error.
    noise = max(state["noise"] - data.stated_noise / found.amplitude, _MIN_UNSTATED * state["noise"])
    of_new_run = np.maximum(variances - state["noise"] / data.sizes, 0) + noise
    means, variances = data.averages(process.z) - residuals, found.amplitude * of_new_run
    left_out, noise_std = in_users_units(warp, process.z, means, variances, found.amplitude * noise)
    errors = data.unscaled_averages - left_out[0]
    posterior = Posterior(
        structure=candidate.structure,
        axes=Axes.of(process.axes),
        trend=float(state["trend"]),
        warp=warp.saturating(*data.extremes, float(np.abs(errors).max())) if candidate.structure.is_warped else warp,
        sites=found.sites,
        sites_are_warped=False,
        weights=found.weights,
        constant=found.constant,
        amplitude=found.amplitude,
        noise=float(noise),
        sizes=data.sizes * (noise / state["noise"]) if found.sparse_whitening is None else None,
        sparse_whitening=found.sparse_whitening,
    )
    return Conditioned(posterior, left_out, noise_std)


def in_users_units(warp: Warp, z: Array, means: Array, variances: Array, noise: float) -> tuple[Array, float]:
    """Return some means and standard deviations, and that of a `noise` at the median of the warped outputs `z`."""
    moments = np.array([np.append(means, np.sort(z)[len(z) // 2]), np.sqrt(np.append(variances, noise))])
    _unwarp(warp_records([warp]), moments)
    return moments[:, :-1], float(moments[1, -1])


@compiled
def _unwarp(warps: Any, moments: Array) -> None:
    for site in range(moments.shape[1]):
        moments[0, site], slope, _ = unwarped(moments[0, site], warps[0])
        moments[1, site] *= slope


def leave_group_out(
    alpha: Array, diagonal: Array, block: Callable[[Indices], Array], groups: Indices
) -> tuple[Array, Array]:
    """Return each site's error and its variance: for a group g, `(P_gg)⁻¹ α_g` and the diagonal of `(P_gg)⁻¹`."""
    variances = 1 / np.maximum(diagonal, 1e-30)
    residuals, counts = alpha * variances, np.bincount(groups)
    if not 1 < counts.max() < len(groups):
        return residuals, variances
    for group in np.split(np.argsort(groups, kind="stable"), np.cumsum(counts)[:-1]):
        for start in range(0, len(group) - 1, _ROWS_AT_ONCE):
            sites = group[start : start + _ROWS_AT_ONCE]
            spectrum, vectors = np.linalg.eigh(block(sites))
            scaled = vectors / np.maximum(spectrum, 1e-14 * spectrum[-1] + 1e-30)
            residuals[sites], variances[sites] = scaled @ (alpha[sites] @ vectors), np.vecdot(scaled, vectors)
    return residuals, variances


def _exact(process: Process, data: Observations, theta: Array) -> _Solution:
    root, count = np.empty(2 * [process.points.shape[1]]), data.site_count
    if not evaluate(process, data.packed, theta, root, NO_SPARE) < np.inf:
        raise np.linalg.LinAlgError
    whitening, state = root[:count, :count].T, process.states[0]
    alpha, by_constant = process.solved[1, :count].copy(), process.solved[2, :count]

    def block(sites: Indices) -> Array:
        return whitening[:, sites].T @ whitening[:, sites] - np.outer(by_constant[sites], by_constant[sites])

    return _Solution(
        sites=data.u,
        weights=alpha,
        constant=float(state["constant"]),
        amplitude=float(state["amplitude"]),
        sparse_whitening=None,
        alpha=alpha,
        diagonal=np.vecdot(whitening.T, whitening.T) - by_constant**2,
        block=block,
    )


def _sparse(process: Process, data: Observations, theta: Array, structure: Structure, seed: int) -> _Solution:
    """The fully independent training conditional (Snelson and Ghahramani, 2006), in blocks of rows.

    With features Φ and a diagonal D of noise and unexplained variance, K = ΦΦ' + D.
    """
    evaluate(process, data.packed, theta, NO_SPARE, NO_SPARE)
    points = process.points[:, : data.site_count]
    trend, noise = float(process.states[0]["trend"]), float(process.states[0]["noise"])
    pool = points[:, drawn := np.random.default_rng(seed).permutation(data.site_count)[:EXACT_SITES]]
    factor, order = pivoted_cholesky(
        covariances(structure, trend, process.axes, pool, pool), noise / 100, INDUCING_POINTS
    )
    rank = factor.shape[1]
    support, to_features = pool[:, order[:rank]].copy(), solve_triangular(factor[:rank], np.eye(rank), lower=True)
    blocks = [slice(start, start + _ROWS_AT_ONCE) for start in range(0, data.site_count, _ROWS_AT_ONCE)]
    averages = data.averages(process.z)
    constant, scatter = float(averages.mean()), process.z - averages[data.sites]

    def features(rows: slice | Indices, mapping: Array) -> Array:
        cross = covariances(structure, trend, process.axes, points[:, rows], support)
        return blas.dtrmm(1.0, mapping, cross.T, lower=1, overwrite_b=1).T

    additive = 0.0 if structure.product else process.axes["term_weight"].sum()
    prior = 1 + additive + trend * (points[:-1] ** 2).sum(axis=0)
    information, moment, row_noise = np.eye(rank), np.zeros(rank), noise / data.sizes
    for rows in blocks:
        phi = features(rows, to_features)
        row_noise[rows] += np.maximum(prior[rows] - np.vecdot(phi, phi), 0)
        moment += (averages[rows] - constant) / row_noise[rows] @ phi
        phi /= np.sqrt(row_noise[rows])[:, None]
        information += phi.T @ phi
    root = inverse_root(information)
    to_posterior, weights = np.asfortranarray(root @ to_features), root @ moment

    misfits, leverages = averages - constant, np.empty(data.site_count)
    for rows in blocks:
        phi = features(rows, to_posterior)
        misfits[rows] -= phi @ weights
        leverages[rows] = np.minimum(np.vecdot(phi, phi) / row_noise[rows], 1 - 1e-9)
    # A sum of squares: the equal product of the outputs with α loses its sign to rounding on a nearly exact fit.
    squares = misfits**2 @ (1 / row_noise) + np.sum((weights @ root) ** 2) + data.precisions @ scatter**2 / noise

    def block(sites: Indices) -> Array:
        phi = features(sites, to_posterior) / row_noise[sites, None]
        return np.diag(1 / row_noise[sites]) - phi @ phi.T

    # I − root'root = T'T for a lower triangular T: Cholesky's factor of the matrix read backwards.
    explained = (1 + 1e-12) * np.eye(rank) - root.T @ root
    return _Solution(
        sites=data.u[:, drawn[order[:rank]]].copy(),
        weights=weights @ to_posterior,
        constant=constant,
        amplitude=float(squares) / len(data.y),
        sparse_whitening=np.linalg.cholesky(explained[::-1, ::-1]).T[::-1, ::-1] @ to_features,
        alpha=misfits / row_noise,
        diagonal=(1 - leverages) / row_noise,
        block=block,
    )
