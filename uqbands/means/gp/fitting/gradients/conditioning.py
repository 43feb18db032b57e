"""From the parameters to the joint posterior of values and derivatives, and its prediction of each group of runs.

Its exact variance would cost (n·d)² at every point. That of the values alone, under the same kernel, has nearly its
shape and costs n², so it stands in, brought down to the size of the left-out errors.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uqbands.means.gp.covariance import Axes
from uqbands.means.gp.expansion import CONSTANT_VARIANCE, Entries, Expansion, SlopeKernel
from uqbands.means.gp.fitting.conditioning import Conditioned, in_users_units, leave_group_out
from uqbands.means.gp.fitting.parameters import NUGGET_FLOOR
from uqbands.means.gp.posterior import Posterior, Warp
from uqbands.numerics.arrays import Array, Indices, Mask, evenly_spaced
from uqbands.numerics.blas import AS_IS, LOWER, NON_UNIT, RIGHT, TRANSPOSED, trmm
from uqbands.numerics.compiled import compiled
from uqbands.numerics.linear import invert_root
from uqbands.numerics.warps import MARGIN

from .observations import SlopeData
from .parameters import NOISE_FLOOR, SlopeModel

MAX_SLOPES = 4000  # their factor takes 128 MB, and a few seconds
_NOISE_RUNS = 300  # on which the values' noise is chosen
_NOISES, _DISCREPANCIES = np.logspace(-12, 0, 37), (0.0, *np.logspace(-8, 0, 9))
_FLOOR = NOISE_FLOOR / 10


def _affordable(data: SlopeData, seed: int) -> Mask:
    """Mark the derivatives to read. If they are too many, each input keeps a share that follows their spread."""
    if data.known.sum() <= MAX_SLOPES:
        return data.known
    sizes = np.linalg.norm(data.centred_slopes, axis=1, keepdims=True) + 1e-9
    turns = np.random.default_rng(seed).random(data.known.shape) + 1e9 * ~data.known
    keys = np.where(data.known, turns.argsort(axis=1).argsort(axis=1) / sizes, np.inf)
    return keys < np.partition(keys.ravel(), MAX_SLOPES)[MAX_SLOPES]


@compiled
def _times_root(root: Array, size: int, transposed: int, rows: Array) -> None:
    """Overwrite `rows` with U, or U', times them, where U is `root[:size, :size]` above its diagonal."""
    trmm(RIGHT, LOWER, transposed, NON_UNIT, rows.shape[1], size, 1.0, root, rows)


def _likeliest_noise(residuals: Array, left: Array, prior: Array, data: SlopeData) -> tuple[float, float]:
    """Return the values' noise, and the variance of a part of them that the derivatives miss, as a share of `prior`.

    `residuals` are what the derivatives leave of the values, and `left` is their covariance.
    """
    runs = evenly_spaced(len(residuals), _NOISE_RUNS)
    roots, noises, found = np.sqrt(data.precisions[runs]), _NOISES + data.observed.min_noise, []
    for share in _DISCREPANCIES:
        spectrum, vectors = np.linalg.eigh((left + share * prior)[np.ix_(runs, runs)] * np.outer(roots, roots))
        variances = np.abs(spectrum) + noises[:, None]
        losses = ((residuals[runs] * roots @ vectors) ** 2 / variances + np.log(variances)).sum(axis=1)
        found.append((losses.min(), float(noises[losses.argmin()]), share))
    return min(found)[1:]


class _Joint(NamedTuple):
    expansion: Expansion
    constant: float
    noise: float
    residuals: Array  # of each value, from the other groups' values and derivatives
    variances: Array


def _joint(model: SlopeModel, kernel: SlopeKernel, data: SlopeData, seed: int, nugget: float = NUGGET_FLOOR) -> _Joint:
    """The derivatives are factorised first, so that the values' noise can be chosen on what they leave."""
    (v, z, slopes, *_), entries = model.warped(data), Entries.of(_affordable(data, seed))
    count, prior = len(entries.inputs), kernel.of_values(v)
    root, slopes = np.zeros((count + len(z), count + len(z))), slopes[entries]
    kernel.fill(v, entries, v, entries, root[:count])
    diagonal = root.ravel()[:: len(root) + 1][:count]
    diagonal += model.slope_noises[entries.inputs] + _FLOOR + nugget * diagonal
    if not invert_root(root, count):
        return _joint(model, kernel, data, seed, 100 * nugget)
    _times_root(root, count, TRANSPOSED, whitened := root[:count, count:].copy())
    left = prior - whitened.T @ whitened + np.diag(nugget * prior.diagonal())
    noise, discrepancy = _likeliest_noise(z - slopes @ root[:count, :count] @ whitened, left, prior, data)
    left += discrepancy * prior + np.diag(noise / data.precisions)
    if not invert_root(left, len(left)):
        return _joint(model, kernel, data, seed, 100 * nugget)
    root[count:, count:] = left
    _times_root(root, count, AS_IS, corner := -whitened @ root[count:, count:])
    root[:count, count:] = corner  # K⁻¹ is now root·root'

    weights, groups = root @ (np.append(slopes, z) @ root), np.append(data.groups[entries.points], data.groups)
    residuals, variances = leave_group_out(weights, np.vecdot(root, root), lambda rows: _gram(root, rows), groups)
    by_slope, by_value = np.zeros(v.shape), (1 + discrepancy) * weights[count:]
    by_slope[entries] = weights[:count]
    expansion, constant = Expansion(kernel, v, by_value, by_slope), CONSTANT_VARIANCE * float(by_value.sum())
    return _Joint(expansion, constant, noise, residuals[count:], variances[count:])


def _gram(root: Array, rows: Indices) -> Array:
    return (taken := root[rows]) @ taken.T


def _axes(model: SlopeModel, kernel: SlopeKernel, data: SlopeData) -> Axes:
    """Return the nearest kernel on values alone. It has one oblique direction, so the others join the lengthscales."""
    falling = kernel.directions[np.argsort(-np.linalg.norm(kernel.directions, axis=1))]
    curvatures = model.warps[0]
    return Axes(
        *data.observed.inputs,
        curvature=curvatures,
        tangent_below=(1 - np.abs(curvatures)) / MARGIN - 1,
        tangent_above=(1 + np.abs(curvatures)) * MARGIN - 1,
        inverse_lengthscale=np.sqrt(kernel.inverse_lengthscales**2 + (falling[1:] ** 2).sum(axis=0)),
        direction=falling[:1].sum(axis=0),
        term_inverse_lengthscale=kernel.term_inverse_lengthscales,
        term_weight=kernel.term_weights / kernel.amplitude,
    )


def condition(model: SlopeModel, data: SlopeData, seed: int) -> Conditioned:
    """Its `left_out` has a column for each run."""
    kernel, observed = model.kernel, data.observed
    is_felt = kernel.term_weights * kernel.term_inverse_lengthscales**2 > _FLOOR / 10  # each term costs time
    kernel = replace(kernel, term_weights=kernel.term_weights * is_felt)
    joint, axes, trend = _joint(model, kernel, data, seed), _axes(model, kernel, data), kernel.trend / kernel.amplitude
    noises = joint.noise / data.precisions
    floor = 10 * NUGGET_FLOOR * (1 + axes.term_weight.sum() + trend * len(data.u))
    nuggets = noises / kernel.amplitude + floor
    asinh_scale, centre, scale = (float(field[0]) for field in observed.output)
    warp = Warp.of(asinh_scale, centre, scale, *model.warps[1:])
    structure = replace(model.structure, additive=bool(is_felt.any()), active=tuple(np.flatnonzero(is_felt).tolist()))
    zeros = np.zeros(len(data.y))
    alone = Posterior(structure, axes, trend, warp, data.u, False, zeros, joint.constant, 1.0, 1.0, 1 / nuggets, None)

    root = alone.whitening().T
    _, shapes = leave_group_out(zeros, np.vecdot(root, root), lambda rows: _gram(root, rows), data.groups)
    shapes = np.maximum(shapes - nuggets, floor)
    amplitude = float(np.median(np.maximum(joint.variances - noises, 1e-3 * noises) / shapes))
    noise = max(joint.noise - observed.stated_noise, 1e-3 * joint.noise)  # a new run brings its own standard error
    if not observed.stated_noise:
        misfit = float(np.mean(joint.residuals**2 / (amplitude * shapes + noise))) + 1e-12
        amplitude, noise = misfit * amplitude, misfit * noise
    z = model.warped(data).z
    left_out, noise_std = in_users_units(warp, z, z - joint.residuals, amplitude * shapes + noise, noise)
    posterior = replace(
        alone,
        warp=warp.saturating(*observed.extremes, float(np.abs(observed.unscaled - left_out[0]).max())),
        amplitude=amplitude,
        noise=noise / amplitude,
        sizes=noise / amplitude / nuggets,
        expansion=joint.expansion,
    )
    return Conditioned(posterior, left_out, noise_std)
