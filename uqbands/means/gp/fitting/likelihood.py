"""A candidate's restricted likelihood, with the constant and the amplitude profiled out, and its derivatives.

For warped outputs z at n sites, with K the covariance and the noise, P = K⁻¹ − K⁻¹11'K⁻¹/1'K⁻¹1, α = Pz and
σ² = z'α/(n − 1), minus the log-likelihood is ½((n − 1) log σ² + log|K| + log 1'K⁻¹1) less the warp's log-Jacobian.
Its gradient is ½ tr((P − αα'/σ²) ∂K) + α'∂z/σ² (Rasmussen and Williams, 2006, eq. 5.9). Its curvature is estimated by
the average information U P U'/σ², with rows ∂K α/√2 − ∂z (Gilmour, Thompson and Cullis, 1995).
"""

from math import exp, expm1, log, log1p, sqrt, tanh
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from uqbands.means.gp.covariance import AXIS, fill_covariances
from uqbands.means.gp.structure import Structure
from uqbands.numerics.arrays import Array, Indices
from uqbands.numerics.compiled import compiled, formula, record_type
from uqbands.numerics.kernels import KERNELS
from uqbands.numerics.linear import copied_into, inverse_root
from uqbands.numerics.warps import MARGIN, nonzero, warped_input

from .derivatives import differentiate_covariance, differentiate_output
from .observations import Observations
from .parameters import ABSENT, NUGGET_FLOOR, ROW, layout_of

# The scalars of one evaluation. `noise` adds the floor to `free_noise`, and `scatter` is that of replicates, over it.
# Known errors hold `amplitude · noise` at `min_noise` or more. `slack` is z'α/σ² − (n − 1): 0 unless that binds.
_PARAMETERS = ["trend", "curvature", "power", "free_noise", "noise", "trend_floor"]
STATE = record_type([*_PARAMETERS, "min_noise", "constant", "amplitude", "scatter", "slack"])


@formula
def _parameter(theta: Array, slot: int, absent: float) -> float:
    return absent if slot == ABSENT else theta[slot]


@compiled
def _unpack(theta: Array, slots: Indices, product: bool, u: Array, axes: Any, states: Any, points: Array) -> None:
    """Turn the optimiser's vector into the `axes`, the state's parameters, and the warped `points`."""
    state, last = states[0], len(axes)
    state.trend = exp(_parameter(theta, slots[ROW.trend, 0], -np.inf))
    state.curvature = nonzero(tanh(theta[slots[ROW.curvature, 0]])) if slots[ROW.curvature, 0] != ABSENT else 0.0
    state.power = nonzero(_parameter(theta, slots[ROW.power, 0], 1.0))
    variance, squares = 1.0, 0.0
    for i in range(u.shape[1]):
        points[last, i] = 0.0
    for a in range(last):
        axis = axes[a]
        axis.inverse_lengthscale = exp(_parameter(theta, slots[ROW.inverse_lengthscale, a], -np.inf))
        axis.direction = _parameter(theta, slots[ROW.direction, a], 0.0)
        axis.term_inverse_lengthscale = exp(_parameter(theta, slots[ROW.term_inverse_lengthscale, a], -np.inf))
        weight = exp(_parameter(theta, slots[ROW.term_weight, a], -np.inf))
        axis.term_weight = weight / (1 + weight) if product else weight
        variance += 0.0 if product else weight
        axis.curvature = (
            nonzero(tanh(theta[slots[ROW.input_curvature, a]])) if slots[ROW.input_curvature, a] != ABSENT else 0.0
        )
        axis.tangent_below, axis.tangent_above = (
            (1 - abs(axis.curvature)) / MARGIN - 1,
            (1 + abs(axis.curvature)) * MARGIN - 1,
        )
        for i in range(u.shape[1]):
            points[a, i] = warped_input(u[a, i], axis)[0]
            points[last, i] += axis.direction * points[a, i]
            squares += u[a, i] * u[a, i]
    state.trend_floor = NUGGET_FLOOR * state.trend * squares / u.shape[1]
    state.free_noise = exp(theta[slots[ROW.noise, 0]])
    state.noise = state.free_noise + NUGGET_FLOOR * variance + state.trend_floor


@compiled
def _warp(states: Any, y: Array, below: Indices, above: Indices, z: Array) -> float:
    """Fill `z = ((1 + κy)^λ − 1)/(κλ)`, and return the mean logarithm of its slope.

    The slope is taken between neighbouring distinct outputs, and ties count once. A tangent at each run would reward
    a warp, without limit, for stretching a plateau that holds no spread.
    """
    curvature, power, total = states[0].curvature, states[0].power, 0.0
    for run in range(len(y)):
        z[run] = expm1(power * log1p(curvature * y[run])) / (power * curvature) if curvature else y[run]
    for step in range(len(below) if curvature and len(below) > 1 else 0):
        total += log((z[above[step]] - z[below[step]]) / (y[above[step]] - y[below[step]]))
    return total / len(below)


@compiled
def _regress(
    states: Any, upper: Array, z: Array, sites: Indices, precisions: Array, sizes: Array, solved: Array
) -> float:
    """Fit the constant and the amplitude by generalised least squares, and return the loss without the warp's part.

    `upper` is L⁻ᵀ, with LL' = K. The rows of `solved` become the sites' averages z̄, α, and K⁻¹1/√(1'K⁻¹1).
    Its last two are scratch.
    """
    state, count = states[0], len(sizes)
    averages, alpha, by_constant, ones, target = solved[0], solved[1], solved[2], solved[3], solved[4]
    for i in range(count):
        averages[i], ones[i], target[i] = 0.0, 0.0, 0.0
    for run in range(len(z)):
        averages[sites[run]] += precisions[run] * z[run] / sizes[sites[run]]
    scatter, precision, moment, squares, log_determinant = 0.0, 0.0, 0.0, 0.0, 0.0
    for run in range(len(z) if len(z) > count else 0):
        scatter += precisions[run] * (z[run] - averages[sites[run]]) * (z[run] - averages[sites[run]])
    for i in range(count):  # L⁻¹1 and L⁻¹z̄
        average = averages[i]
        for j in range(count):
            ones[j] += upper[i, j]
            target[j] += upper[i, j] * average
    for i in range(count):
        precision += ones[i] * ones[i]
        moment += ones[i] * target[i]
        log_determinant -= 2 * log(upper[i, i])
    for i in range(count):
        target[i] -= moment / precision * ones[i]
        squares += target[i] * target[i]
    for i in range(count):
        first, second = 0.0, 0.0
        for j in range(count):
            first += upper[i, j] * target[j]
            second += upper[i, j] * ones[j]
        alpha[i], by_constant[i] = first, second / sqrt(precision)
    state.constant, state.scatter = moment / precision, scatter / state.noise
    state.amplitude = (squares + state.scatter + 1e-100) / (len(z) - 1)
    state.slack = 0.0
    if state.amplitude * state.noise < state.min_noise:
        state.amplitude = state.min_noise / state.noise
        state.slack = (squares + state.scatter) / state.amplitude - (len(z) - 1)
    replicates = (len(z) - count) * log(state.noise)
    return ((len(z) - 1) * log(state.amplitude) + state.slack + log_determinant + log(precision) + replicates) / 2


class Likelihood:
    """One structure on one set of runs. Its arrays hold the last evaluation, and are overwritten by the next."""

    def __init__(self, structure: Structure, data: Observations, matrices: Array | None = None) -> None:
        """`matrices`, (3, sites²), may be shared by likelihoods that are used in turn."""
        self.structure, self.data, self.layout = structure, data, layout_of(structure, data.dimension)
        self.kind, count = KERNELS.index(structure.kernel), data.site_count
        self.axes, self.states = np.zeros(data.dimension, AXIS), np.zeros(1, STATE)
        self.points = np.empty((data.dimension + 1, count))
        self.z = np.empty(len(data.y))
        self.solved = np.empty((5, count))
        self.states["min_noise"], self._matrices = data.min_noise, matrices

    def place(self, theta: Array) -> float:
        """Set the parameters, warp the runs, and return the warp's part of the loss."""
        data = self.data
        _unpack(theta, self.layout.slots, self.structure.product, data.u, self.axes, self.states, self.points)
        log_slope = data.log_slope + _warp(self.states, data.y, *data.steps, self.z)
        return (1 - len(data.y)) * log_slope + data.replicates_loss

    def regress(self) -> float:
        """Factorise K, and return the rest of the loss. It raises LinAlgError if K is not definite."""
        data, count, state = self.data, self.data.site_count, self.states[0]
        if self._matrices is None:
            self._matrices = np.empty((3, count * count))
        gram, self._spare, self._scratch = self._matrices
        product, trend = self.structure.product, state["trend"]
        fill_covariances(self.kind, product, trend, self.axes, self.points, self.points, gram, self._spare)
        gram[:: count + 1] += state["noise"] / data.sizes
        self.whitening = inverse_root(gram.reshape(count, count), self._scratch)
        return _regress(self.states, self.whitening.T, self.z, data.sites, data.precisions, data.sizes, self.solved)

    def __call__(self, theta: Array) -> float:
        return self.place(theta) + self.regress()

    def derivatives(self) -> tuple[Array, Array]:
        """Return the gradient and the average information at the last evaluation, which it uses up."""
        data, slots, size = self.data, self.layout.slots, len(self.layout.priors)
        gradient, rows, within = np.zeros(size), np.zeros((size, data.site_count)), np.zeros(size)
        inverse = lapack.dlauum(copied_into(self._scratch, self.whitening), 1, 1)[0].T  # K⁻¹, above the diagonal
        covariance = self.kind, self.structure.product, self.axes, self.states, data.u, self.points, self._spare
        differentiate_covariance(slots, *covariance, inverse, self.solved, gradient, rows)
        runs = data.y, self.z, data.sites, data.precisions, data.sizes, *data.steps
        differentiate_output(
            slots, self.structure.product, self.axes, self.states, *runs, inverse, self.solved, gradient, rows, within
        )
        whitened = blas.dtrmm(1.0, self.whitening, rows.T, lower=1, overwrite_b=1)
        information = whitened.T @ whitened
        return gradient, information + np.outer(within, within) if len(data.y) > data.site_count else information
