"""A candidate's restricted likelihood, with the constant and the amplitude profiled out, and its maximum."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack
from scipy.optimize import minimize

from uqbands.numerics.arrays import Array
from uqbands.numerics.warps import Warp, off_zero

from .covariance import Covariance, Parameters, Structure
from .observations import Observations

NUGGET_FLOOR = 1e-11  # of the prior variance: what a Cholesky factor needs, whatever the noise
_FAILED = 1e10


class Prior(NamedTuple):
    """A Student law (4 degrees of freedom) on a block of parameters, their bounds, and the optimiser's unit."""

    size: int
    centre: float
    spread: float
    low: float
    high: float
    unit: float = 1.0


def priors(structure: Structure, dimension: int) -> dict[str, Prior]:
    active = len(structure.active)
    blocks = {"noise": Prior(1, -10, 8, -30, 6, 3)}
    if structure.product:
        blocks["product rates"] = Prior(active, -0.5, 1.2, -4, 4.5)
        blocks["shares"] = Prior(active, -1, 2.5, -16, 8)
    else:
        blocks["rates"] = Prior(dimension, -np.log(1.5 * np.sqrt(dimension)), 2.5, -11, 4.5)
    if structure.ridges:
        blocks["ridges"] = Prior(dimension * structure.ridges, 0, 1, -50, 50, 0.3)
    if structure.additive:
        blocks["additive rates"] = Prior(active, 0, 1, -3, 4)
        blocks["additive weights"] = Prior(active, -2, 3, -20, 12, 2)
    if structure.linear:
        blocks["slopes"] = Prior(1, 0, 6, -12, 20, 3)
    if structure.bends_inputs:
        blocks["bends"] = Prior(dimension, 0, 0.7, -3, 3, 0.3)
    if structure.warps_output:
        blocks["curvature"] = Prior(1, 0, 1.5, -3.5, 3.5, 0.3)
        blocks["power"] = Prior(1, 0, 0.7, -1, 2, 0.5)
    return blocks


def output_warp(parameters: Parameters) -> Warp:
    if "curvature" not in parameters:
        return Warp()
    curvature, power = off_zero(np.tanh(parameters["curvature"][0])), off_zero(parameters["power"][0])
    return Warp(float(curvature), float(power))


def nugget(parameters: Parameters, prior_variance: float) -> float:
    return float(np.exp(parameters["noise"][0]) + NUGGET_FLOOR * prior_variance)


def inverse_root(gram: Array, noise: Array) -> Array:
    """Return `L⁻¹` with `LL' = gram + diag(noise)`, in Fortran order. Overwrites `gram`."""
    gram.flat[:: len(gram) + 1] += noise
    root, failed = lapack.dpotrf(gram.T, lower=1, overwrite_a=1)
    if failed:
        raise np.linalg.LinAlgError("the covariance matrix is not positive definite")
    return lapack.dtrtri(root, lower=1, overwrite_c=1)[0]


class Regression(NamedTuple):
    """Generalised least squares for the constant and the amplitude, on each group's average."""

    constant: float
    weights: Array  # K⁻¹(z̄ − constant)
    constant_weights: Array  # K⁻¹1 / √(1'K⁻¹1)
    constant_precision: float  # 1'K⁻¹1
    amplitude: float  # a variance
    scatter: Array  # of the runs round their group's average, times their precisions
    scatter_sum: float


def regress(whitening: Array, z: Array, data: Observations, noise: float) -> Regression:
    averages = data.averages(z)
    offsets = z - averages[data.groups]
    scatter = data.precisions * offsets
    ones, target = whitening.sum(axis=1), whitening @ averages
    precision = float(ones @ ones)
    constant = float(ones @ target) / precision
    target -= constant * ones
    scatter_sum = float(scatter @ offsets)
    amplitude = max(float(target @ target) + scatter_sum / noise, 1e-100) / max(len(z) - 1, 1)
    constant_weights = ones @ whitening / precision**0.5
    return Regression(constant, target @ whitening, constant_weights, precision, amplitude, scatter, scatter_sum)


def negative_log_likelihood(covariance: Covariance, data: Observations) -> tuple[float, Parameters]:
    """Return it up to a constant, with its gradient `½ tr((P − αα'/σ²) ∂K)`."""
    parameters, count, replicates = covariance.parameters, len(data.y), len(data.y) - len(data.u)
    points = covariance.points(data.u)
    grams, backwards = zip(*(term.differentiate(points) for term in covariance.terms), strict=True)
    gram = sum(grams[1:], grams[0]) if len(grams) > 1 else grams[0].copy()
    noise = nugget(parameters, gram.diagonal().mean())
    whitening = inverse_root(gram, noise / data.sizes)
    warp = output_warp(parameters)
    z = warp.forward(data.y)
    fit = regress(whitening, z, data, noise)
    log_determinant = np.log(fit.constant_precision) - 2 * np.log(whitening.diagonal()).sum()
    value = ((count - 1) * np.log(fit.amplitude) + log_determinant + replicates * np.log(noise)) / 2

    removed = np.array([fit.constant_weights, fit.weights / np.sqrt(fit.amplitude)])
    weights = blas.dgemm(-1.0, removed, removed, 1.0, (whitening.T @ whitening).T, trans_a=1, overwrite_c=1).T
    within = (replicates - fit.scatter_sum / (noise * fit.amplitude)) / noise
    by_noise = (weights.diagonal() @ (1 / data.sizes) + within) / 2
    weights.flat[:: len(weights) + 1] += 2 * by_noise * NUGGET_FLOOR / len(weights)  # the floor follows the diagonal
    gradient = {"noise": by_noise * np.exp(parameters["noise"])}
    by_points = np.zeros(points.shape)
    for backward in backwards:
        gradient |= backward(weights)
        by_points += gradient.pop("points")

    if covariance.bend is not None:
        bends = off_zero(covariance.bend.curvature)
        by_bends = (by_points * (data.u / (1 + bends * data.u) - points)).sum(axis=0) / bends
        gradient["bends"] = by_bends * (1 - bends**2)
    if covariance.structure.warps_output:
        kappa, power = warp.curvature, warp.power
        by_z = (data.precisions * (fit.weights / data.sizes)[data.groups] + fit.scatter / noise) / fit.amplitude
        logs, log_slopes = np.log1p(kappa * data.y), data.y / (1 + kappa * data.y)
        raised, share = np.exp(power * logs), (count - 1) / count  # the Jacobian, for n − 1 degrees of freedom
        value -= share * (power - 1) * logs.sum()
        by_curvature = by_z @ (raised * log_slopes - z) / kappa - share * (power - 1) * log_slopes.sum()
        gradient["curvature"] = np.array([by_curvature * (1 - kappa**2)])
        gradient["power"] = np.array([by_z @ (logs * raised / kappa - z) / power - share * logs.sum()])
    return float(value), gradient


@dataclass(frozen=True, eq=False)
class Candidate:
    covariance: Covariance
    loss: float  # minus the log posterior, up to a constant that all structures share


def maximise(structure: Structure, data: Observations, start: Parameters, fixed: Parameters, calls: int) -> Candidate:
    """Find the posterior's mode, from `start` where it names a block and from the prior's centre elsewhere."""
    blocks = {name: prior for name, prior in priors(structure, data.u.shape[1]).items() if name not in fixed}
    if not blocks:
        given = Covariance(structure, fixed)
        return Candidate(given, negative_log_likelihood(given, data)[0])
    sizes = [prior.size for prior in blocks.values()]
    _, centre, spread, low, high, unit = np.repeat(np.array(list(blocks.values())), sizes, axis=0).T
    places = {name: slice(end - size, end) for name, size, end in zip(blocks, sizes, np.cumsum(sizes), strict=True)}
    first = centre.copy()
    for name in blocks.keys() & start.keys():
        first[places[name]] = start[name]
    best_loss, best = _FAILED, first.clip(low, high) / unit

    def covariance(scaled: Array) -> Covariance:
        flat = scaled * unit
        return Covariance(structure, fixed | {name: flat[place] for name, place in places.items()})

    def loss(scaled: Array) -> tuple[float, Array]:
        nonlocal best_loss, best
        try:
            value, gradient = negative_log_likelihood(covariance(scaled), data)
        except np.linalg.LinAlgError:
            return best_loss / len(data.y) + 10, np.zeros(len(scaled))
        offset = (scaled * unit - centre) / spread
        value += 2.5 * np.log1p(offset**2 / 4).sum()
        slope = np.concatenate([gradient[name] for name in blocks]) + 5 * offset / (4 + offset**2) / spread
        if value < best_loss:
            best_loss, best = value, scaled.copy()
        return value / len(data.y), slope * unit / len(data.y)

    bounds = np.column_stack([low, high]) / unit[:, None]
    settings = {"ftol": 1e-6, "gtol": 1e-4, "maxcor": 30, "maxls": 10}
    minimize(loss, best, jac=True, method="L-BFGS-B", bounds=bounds, options=settings | {"maxfun": calls})
    return Candidate(covariance(best), best_loss)
