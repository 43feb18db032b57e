"""A candidate's restricted likelihood, with the constant and the amplitude profiled out.

For warped outputs z at n sites, with K the covariance and the noise, P = K⁻¹ − K⁻¹11'K⁻¹/1'K⁻¹1, α = Pz and
σ² = z'α/(n − 1), minus the log-likelihood is ½((n − 1) log σ² + log|K| + log 1'K⁻¹1) less the warp's log-Jacobian.
Its gradient is ½ tr((P − αα'/σ²) ∂K) + α'∂z/σ² (Rasmussen and Williams, 2006, eq. 5.9). Its curvature is estimated by
the average information U P U'/σ², with rows ∂K α/√2 − ∂z (Gilmour, Thompson and Cullis, 1995).
"""

from math import exp, expm1, log, log1p, sqrt, tanh
from typing import Any, NamedTuple, Self

import numpy as np

from uqbands.means.gp.covariance import AXIS, add_trend, fill_covariances
from uqbands.means.gp.structure import Structure
from uqbands.numerics.arrays import Array, Indices
from uqbands.numerics.blas import AS_IS, LOWER, NON_UNIT, TRANSPOSED, trmv
from uqbands.numerics.compiled import compiled, formula, record_type
from uqbands.numerics.kernels import KERNELS
from uqbands.numerics.lanes import WIDTH, load, store, total
from uqbands.numerics.linear import invert_root
from uqbands.numerics.warps import MARGIN, nonzero, warped_input

from .observations import Sites
from .parameters import ABSENT, NUGGET_FLOOR, ROW, layout_of

# The scalars of one evaluation. `noise` adds the floor to `free_noise`, and `scatter` is that of replicates, over it.
# Known errors hold `amplitude · noise` at `min_noise` or more. `slack` is z'α/σ² − (n − 1): 0 unless that binds.
_PARAMETERS = ["trend", "curvature", "power", "free_noise", "noise", "trend_floor"]
STATE = record_type([*_PARAMETERS, "constant", "amplitude", "scatter", "slack"])


class Process(NamedTuple):
    """One structure on one set of sites. Its arrays hold the last evaluation, and are overwritten by the next."""

    kind: int
    product: bool
    slots: Indices
    axes: Any
    states: Any
    points: Array
    z: Array  # the warped outputs
    solved: Array  # the sites' averages z̄, α, and K⁻¹1/√(1'K⁻¹1)
    scratch: Array

    @classmethod
    def of(cls, structure: Structure, sites: Sites) -> Self:
        inputs, size = sites.u.shape
        form = KERNELS.index(structure.kernel), structure.product, layout_of(structure, inputs).slots
        records, points = (np.zeros(inputs, AXIS), np.zeros(1, STATE)), np.empty((inputs + 1, size))
        return cls(*form, *records, points, np.empty(len(sites.y)), np.zeros((3, size)), np.empty((inputs + 3, size)))


@formula
def _parameter(theta: Array, slot: int, absent: float) -> float:
    return absent if slot == ABSENT else theta[slot]


@formula
def _curvature(theta: Array, slot: int) -> float:
    return 0.0 if slot == ABSENT else nonzero(tanh(theta[slot]))


@formula
def _unpack(process: Process, u: Array, count: int, theta: Array) -> None:
    """Turn the optimiser's vector into the axes, the state's parameters, and the warped points."""
    slots, points, state, last = process.slots, process.points, process.states[0], len(process.axes)
    state.trend = exp(_parameter(theta, slots[ROW.trend, 0], -np.inf))
    state.curvature = _curvature(theta, slots[ROW.curvature, 0])
    state.power = nonzero(_parameter(theta, slots[ROW.power, 0], 1.0))
    variance, squares = 1.0, 0.0
    for a in range(last):
        axis = process.axes[a]
        axis.inverse_lengthscale = exp(_parameter(theta, slots[ROW.inverse_lengthscale, a], -np.inf))
        axis.direction = _parameter(theta, slots[ROW.direction, a], 0.0)
        axis.term_inverse_lengthscale = exp(_parameter(theta, slots[ROW.term_inverse_lengthscale, a], -np.inf))
        weight = exp(_parameter(theta, slots[ROW.term_weight, a], -np.inf))
        axis.term_weight = weight / (1 + weight) if process.product else weight
        variance += 0.0 if process.product else weight
        axis.curvature = _curvature(theta, slots[ROW.input_curvature, a])
        axis.tangent_below = (1 - abs(axis.curvature)) / MARGIN - 1
        axis.tangent_above = (1 + abs(axis.curvature)) * MARGIN - 1
        for i in range(0, count, WIDTH):
            scaled = load(u, (a, i))
            point = warped_input(scaled, axis)[0]
            store(points, (a, i), point)
            store(points, (last, i), axis.direction * point + (load(points, (last, i)) if a else 0.0))
            squares += scaled * scaled
    state.trend_floor = NUGGET_FLOOR * state.trend * total(squares) / count
    state.free_noise = exp(theta[slots[ROW.noise, 0]])
    state.noise = state.free_noise + NUGGET_FLOOR * variance + state.trend_floor


@formula
def _warp(curvature: float, power: float, y: Array, below: Indices, above: Indices, z: Array) -> float:
    """Fill `z = ((1 + κy)^λ − 1)/(κλ)`, and return the mean logarithm of its slope.

    The slope is taken between neighbouring distinct outputs, and ties count once. A tangent at each run would reward
    a warp, without limit, for stretching a plateau that holds no spread.
    """
    logarithms = 0.0
    for run in range(len(y)):
        z[run] = expm1(power * log1p(curvature * y[run])) / (power * curvature) if curvature else y[run]
    for step in range(len(below) if curvature and len(below) > 1 else 0):
        logarithms += log((z[above[step]] - z[below[step]]) / (y[above[step]] - y[below[step]]))
    return logarithms / len(below)


@formula
def _regress(process: Process, sites: Sites, root: Array) -> float:
    """Fit the constant and the amplitude by generalised least squares, and return the loss without the warp's part."""
    state, z, count = process.states[0], process.z, len(sites.sizes)
    averages, alpha, ones = process.solved[0], process.solved[1], process.solved[2]
    for i in range(count):
        averages[i] = 0.0
    for run in range(len(z)):
        averages[sites.of_runs[run]] += sites.precisions[run] * z[run] / sites.sizes[sites.of_runs[run]]
    scatter, precision, moment, squares, log_determinant = 0.0, 0.0, 0.0, 0.0, 0.0
    for run in range(len(z) if len(z) > count else 0):
        gap = z[run] - averages[sites.of_runs[run]]
        scatter += sites.precisions[run] * gap * gap
    for i in range(count):
        alpha[i], ones[i] = averages[i], 1.0
    trmv(LOWER, AS_IS, NON_UNIT, count, root, alpha)
    trmv(LOWER, AS_IS, NON_UNIT, count, root, ones)
    for i in range(count):
        precision += ones[i] * ones[i]
        moment += ones[i] * alpha[i]
        log_determinant -= 2 * log(root[i, i])
    for i in range(count):
        alpha[i] -= moment / precision * ones[i]
        squares += alpha[i] * alpha[i]
        ones[i] /= sqrt(precision)
    trmv(LOWER, TRANSPOSED, NON_UNIT, count, root, alpha)
    trmv(LOWER, TRANSPOSED, NON_UNIT, count, root, ones)
    state.constant, state.scatter = moment / precision, scatter / state.noise
    state.amplitude = (squares + state.scatter + 1e-100) / (len(z) - 1)
    state.slack = 0.0
    if state.amplitude * state.noise < sites.min_noise:
        state.amplitude = sites.min_noise / state.noise
        state.slack = (squares + state.scatter) / state.amplitude - (len(z) - 1)
    replicates = (len(z) - count) * log(state.noise)
    return ((len(z) - 1) * log(state.amplitude) + state.slack + log_determinant + log(precision) + replicates) / 2


@compiled
def evaluate(process: Process, sites: Sites, theta: Array, root: Array, spare: Array) -> float:
    """Return minus the log-likelihood, which is infinite if K is not definite. L⁻ᵀ, with LL' = K, is left in `root`.

    `spare` is that of `fill_covariances`. If `root` is empty, the parameters are set and the runs warped, and no more.
    """
    state, points, count = process.states[0], process.points, len(sites.sizes)
    _unpack(process, sites.u, count, theta)
    log_slope = _warp(state.curvature, state.power, sites.y, sites.below, sites.above, process.z)
    if len(root):
        fill_covariances(
            process.kind, process.product, process.axes, points, count, points, root, spare, process.scratch
        )
        add_trend(state.trend, points, count, points, root)
        for i in range(count):
            root[i, i] += state.noise / sites.sizes[i]
        if invert_root(root, count):
            return _regress(process, sites, root) + (1 - len(sites.y)) * log_slope + sites.fixed_loss
    return np.inf
