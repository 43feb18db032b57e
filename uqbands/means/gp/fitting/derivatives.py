"""The likelihood's gradient ½ tr(W ∂K), with W = P − αα'/σ², and the rows of its average information.

`likelihood.py` has the notation. No matrix ∂K is formed: each row of it is summed against α and W as it is computed.
"""

from math import log1p, sqrt
from typing import Any

import numpy as np

from uqbands.numerics.arrays import Array, Indices
from uqbands.numerics.compiled import compiled
from uqbands.numerics.kernels import GAUSSIAN, kernel

from .parameters import ABSENT, NUGGET_FLOOR, ROW


@compiled
def differentiate_covariance(
    slots: Indices,
    kind: int,
    product: bool,
    axes: Any,
    states: Any,
    u: Array,
    v: Array,
    spare: Array,
    w: Array,
    solved: Array,
    gradient: Array,
    rows: Array,
) -> None:
    """Add `½ tr(W ∂K)` to the gradient and `∂K α` to the rows, for the kernel's parameters. `w` turns from K⁻¹ to W."""
    count, last, trend = u.shape[1], len(axes), states[0].trend
    alpha, by_constant = solved[1], solved[2]
    for i in range(count):
        first, second = by_constant[i], alpha[i] / states[0].amplitude
        for j in range(i):
            w[i, j] = w[j, i]
        row, rest_constant, rest_alpha = w[i, i:], by_constant[i:], alpha[i:]
        for j in range(count - i):
            row[j] -= first * rest_constant[j] + second * rest_alpha[j]

    # A parameter of the radial kernel has ∂Kᵢⱼ = −slopeᵢⱼ (fᵢ − fⱼ)(gᵢ − gⱼ), for some vectors f and g.
    f, g, moves = np.empty(rows.shape), np.empty(rows.shape), np.empty(u.shape)
    for a in range(last):
        theta, kappa, direction = axes[a].inverse_lengthscale, axes[a].curvature, axes[a].direction
        of_theta, of_direction, of_kappa = (
            slots[ROW.inverse_lengthscale, a],
            slots[ROW.direction, a],
            slots[ROW.input_curvature, a],
        )
        for i in range(count):
            moves[a, i] = 0.0
            if of_theta != ABSENT:
                f[of_theta, i] = g[of_theta, i] = theta * v[a, i]
            if of_direction != ABSENT:
                f[of_direction, i], g[of_direction, i] = v[last, i], v[a, i]
            if of_kappa != ABSENT:  # ∂v/∂atanh κ
                moves[a, i] = (u[a, i] / (1 + kappa * u[a, i]) - v[a, i]) * (1 / kappa - kappa)
                f[of_kappa, i], g[of_kappa, i] = theta * theta * v[a, i] + direction * v[last, i], moves[a, i]
    to_alpha, to_w = solved[3], solved[4]
    for i in range(0 if product else count):
        slopes = spare[i * count : (i + 1) * count]
        for j in range(count):
            to_alpha[j], to_w[j] = slopes[j] * alpha[j], slopes[j] * w[i, j]
        for block in (ROW.inverse_lengthscale, ROW.direction, ROW.input_curvature):
            for a in range(last if slots[block, 0] != ABSENT else 0):
                slot = slots[block, a]
                f_here, g_here, on_alpha, on_w = f[slot, i], g[slot, i], 0.0, 0.0
                for j in range(count):
                    change = (f_here - f[slot, j]) * (g_here - g[slot, j])
                    on_alpha += change * to_alpha[j]
                    on_w += change * to_w[j]
                rows[slot, i] -= on_alpha
                gradient[slot] -= on_w / 2

    # A one-input term enters K times its weight and, in a product, times the other factors.
    term_kind = kind if product else GAUSSIAN
    for a in range(last):
        psi, weight, of_kappa = axes[a].term_inverse_lengthscale, axes[a].term_weight, slots[ROW.input_curvature, a]
        for i in range(count if weight else 0):
            whole, here, moved = spare[i * count : (i + 1) * count], v[a, i], moves[a, i]
            weight_alpha = weight_w = psi_alpha = psi_w = kappa_alpha = kappa_w = 0.0
            for j in range(count):
                z = psi * (here - v[a, j])
                k, slope = kernel(term_kind, z * z)
                others = whole[j] / (1 - weight + weight * k) if product else 1.0
                by_weight, by_z = others * ((1 - weight) * (k - 1) if product else k), -others * slope * z
                by_psi, by_kappa = by_z * z, by_z * psi * (moved - moves[a, j])
                weight_alpha += by_weight * alpha[j]
                weight_w += by_weight * w[i, j]
                psi_alpha += by_psi * alpha[j]
                psi_w += by_psi * w[i, j]
                kappa_alpha += by_kappa * alpha[j]
                kappa_w += by_kappa * w[i, j]
            rows[slots[ROW.term_weight, a], i] += weight * weight_alpha
            gradient[slots[ROW.term_weight, a]] += weight * weight_w / 2
            rows[slots[ROW.term_inverse_lengthscale, a], i] += weight * psi_alpha
            gradient[slots[ROW.term_inverse_lengthscale, a]] += weight * psi_w / 2
            if of_kappa != ABSENT:
                rows[of_kappa, i] += weight * kappa_alpha
                gradient[of_kappa] += weight * kappa_w / 2

    # The trend is trend·vv' for each input, and its warp changes that by trend·(∂v v' + v ∂v').
    for a in range(last if trend else 0):
        v_alpha, moves_alpha, of_kappa = 0.0, 0.0, slots[ROW.input_curvature, a]
        for j in range(count):
            v_alpha += trend * v[a, j] * alpha[j]
            moves_alpha += trend * moves[a, j] * alpha[j]
        for i in range(count):
            w_v = 0.0
            for j in range(count):
                w_v += w[i, j] * v[a, j]
            rows[slots[ROW.trend, 0], i] += v[a, i] * v_alpha
            gradient[slots[ROW.trend, 0]] += trend * v[a, i] * w_v / 2
            if of_kappa != ABSENT:
                rows[of_kappa, i] += moves[a, i] * v_alpha + v[a, i] * moves_alpha
                gradient[of_kappa] += trend * moves[a, i] * w_v


@compiled
def differentiate_output(
    slots: Indices,
    product: bool,
    axes: Any,
    states: Any,
    y: Array,
    z: Array,
    sites: Indices,
    precisions: Array,
    sizes: Array,
    below: Indices,
    above: Indices,
    w: Array,
    solved: Array,
    gradient: Array,
    rows: Array,
    within: Array,
) -> None:
    """Add the noise's and the warp's parts, and finish the rows: once whitened, their products are the information.

    `within` gets one more column of the whitened rows, for the scatter of replicates around their site's average.
    """
    state, count, runs = states[0], len(sizes), len(y)
    averages, alpha, by_constant = solved[0], solved[1], solved[2]
    by_noise = (runs - count + state.slack - state.scatter / state.amplitude) / state.noise / 2
    for i in range(count):
        by_noise += w[i, i] / sizes[i] / 2
        rows[slots[ROW.noise, 0], i] = state.free_noise * alpha[i] / sizes[i]
    gradient[slots[ROW.noise, 0]] = state.free_noise * by_noise
    within[slots[ROW.noise, 0]] = state.free_noise / state.noise
    if state.trend:  # the noise's floor follows the prior variance
        gradient[slots[ROW.trend, 0]] += state.trend_floor * by_noise
    for a in range(0 if product else len(axes)):
        if axes[a].term_weight:
            gradient[slots[ROW.term_weight, a]] += NUGGET_FLOOR * axes[a].term_weight * by_noise

    kappa, power, change = state.curvature, state.power, np.empty(runs)
    for block in range(ROW.curvature, ROW.power + 1 if kappa else 0):
        slot = slots[block, 0]
        for run in range(runs):
            logs, site = log1p(kappa * y[run]), sites[run]
            raised = 1 + kappa * power * z[run]
            if block == ROW.curvature:
                change[run] = (raised * y[run] / (1 + kappa * y[run]) - z[run]) * (1 / kappa - kappa)
            else:
                change[run] = (logs * raised / kappa - z[run]) / power
            pull = alpha[site] / sizes[site] + (z[run] - averages[site]) / state.noise
            gradient[slot] += precisions[run] * change[run] * pull / state.amplitude
            rows[slot, site] -= sqrt(2) * precisions[run] * change[run] / sizes[site]
        for step in range(len(below) if len(below) > 1 else 0):
            low, high = below[step], above[step]
            gradient[slot] -= (runs - 1) / len(below) * (change[high] - change[low]) / (z[high] - z[low])

    # Profiling out the amplitude and the constant takes from each row its parts along z̄ − constant and along 1.
    total, length = 0.0, 1 / sqrt(2 * state.amplitude)
    for i in range(count):
        total += by_constant[i]
    for slot in range(len(rows)):
        along_z, along_one = within[slot] * state.scatter, 0.0
        for i in range(count):
            along_z += rows[slot, i] * alpha[i]
            along_one += rows[slot, i] * by_constant[i]
        along_z /= (runs - 1) * state.amplitude
        if state.slack:  # the amplitude is not free, but follows the noise
            along_z = within[slot]
        for i in range(count):
            rows[slot, i] = length * (rows[slot, i] - along_z * (averages[i] - state.constant) - along_one / total)
        within[slot] = length * (within[slot] - along_z) * sqrt(state.scatter)
