"""The likelihood's gradient ½ tr(W ∂K), with W = P − αα'/σ², and the rows of its average information.

`likelihood.py` has the notation. No matrix ∂K is formed: each row of it is summed against α and W as it is computed.
"""

from math import log1p, sqrt
from typing import Any, NamedTuple, Self

import numpy as np

from uqbands.numerics.arrays import Array, Indices
from uqbands.numerics.blas import AS_IS, LEFT, LOWER, NON_UNIT, TRANSPOSED, gemm, lauum, syr, syrk, trmm
from uqbands.numerics.compiled import formula, outline
from uqbands.numerics.kernels import GAUSSIAN, one_input_kernel
from uqbands.numerics.lanes import HEIGHT, WIDTH, load, load_column, load_tile, store, total
from uqbands.numerics.linear import dot

from .likelihood import Process
from .observations import Sites
from .parameters import ABSENT, NUGGET_FLOOR, ROW


class Derivatives(NamedTuple):
    """The first two are the result, and the others the steps toward it. Rows over the sites are padded."""

    gradient: Array
    information: Array  # above its diagonal
    rows: Array  # ∂K α, for each parameter
    within: Array  # one more column of the whitened rows, for the scatter of replicates around their site's average
    w: Array
    moves: Array  # ∂v/∂atanh κ
    panel: Array  # scratch, of a few rows
    strips: Array  # and of a few columns
    by_run: Array

    @classmethod
    def of(cls, sites: Sites, parameters: int) -> Self:
        (inputs, size), (gradient, within) = sites.u.shape, np.empty((2, parameters))
        shapes = (size, size), (inputs, size), (max(2 * HEIGHT, inputs), size), (2, size, WIDTH), sites.y.shape
        information, rows = np.empty((parameters, parameters)), np.empty((parameters, size))
        return cls(gradient, information, rows, within, *map(np.empty, shapes))


@formula
def _add(rows: Array, slot: int, start: int, change: Any) -> None:
    store(rows, (slot, start), load(rows, (slot, start)) + change)


@formula
def _fill_w(process: Process, count: int, root: Array, spare: Array, w: Array) -> None:
    """Fill all of W, with zeros for its padding, and mirror the radial kernel's slopes."""
    solved, amplitude = process.solved, process.states[0].amplitude
    for i in range(count):
        for j in range(i - i % WIDTH, count, WIDTH):
            store(w, (i, j), load(root, (i, j)))
    lauum(LOWER, count, w)
    for i in range(count):
        for j in range(i - i % WIDTH, count, WIDTH):
            change = solved[2, i] * load(solved, (2, j)) + solved[1, i] / amplitude * load(solved, (1, j))
            store(w, (i, j), load(w, (i, j)) - change)
        for j in range(i):
            w[i, j], spare[i, j] = w[j, i], spare[j, i]
        for j in range(count, len(w)):
            w[i, j] = 0.0


@formula
def _of_radial(process: Process, falling: Indices, raised: Indices, slopes: Array, found: Derivatives) -> None:
    """Each of its parameters has ∂Kᵢⱼ = −slopeᵢⱼ (fᵢ − fⱼ)(gᵢ − gⱼ), for some vectors f and g.

    That is 0 between two sites at an input's lowest value, as nearly all are for a category's indicator.
    """
    count = falling.shape[1]
    slots, v, strips, last = process.slots, process.points, found.strips, len(process.axes)
    for j in range(0, count, WIDTH):
        for site in range(count):
            slope = load(slopes, (site, j))
            store(strips, (0, site, 0), slope * process.solved[1, site])
            store(strips, (1, site, 0), slope * load(found.w, (site, j)))
        for a in range(last):
            theta, direction = process.axes[a].inverse_lengthscale, process.axes[a].direction
            are_lowest = total(load(v, (a, j)) == v[a, falling[a, count - 1]]) == WIDTH
            for block in (ROW.inverse_lengthscale, ROW.direction, ROW.input_curvature):
                if slots[block, a] == ABSENT:
                    continue
                g = found.moves[a] if block == ROW.input_curvature else v[a]
                own = 0.0 if block == ROW.direction else theta * theta
                shared = 1.0 if block == ROW.direction else direction if block == ROW.input_curvature else 0.0
                f_here, g_here = own * load(v, (a, j)) + shared * load(v, (last, j)), load(g, j)
                on_alpha, on_w = 0.0, 0.0
                for place in range(raised[a] if are_lowest else count):
                    i = np.uintp(falling[a, place])  # an unsigned index needs no test for wrapping around
                    change = (f_here - (own * v[a, i] + shared * v[last, i])) * (g_here - g[i])
                    on_alpha += change * load(strips, (0, i, 0))
                    on_w += change * load(strips, (1, i, 0))
                store(found.rows, (slots[block, a], j), -on_alpha)
                found.gradient[slots[block, a]] -= total(on_w) / 2


@formula
def _of_term(process: Process, a: int, count: int, whole: Array, found: Derivatives) -> None:
    """A one-input term enters K times its weight and, in a product, times the other factors.

    A cell above the diagonal's blocks also stands for its mirror image, and one in them for half of both.
    """
    v, alpha, rows, panel, product = process.points[a], process.solved[1], found.rows, found.panel, process.product
    psi, weight, moves = process.axes[a].term_inverse_lengthscale, process.axes[a].term_weight, found.moves[a]
    of_weight, of_psi = process.slots[ROW.term_weight, a], process.slots[ROW.term_inverse_lengthscale, a]
    of_kappa, weight_w, psi_w, kappa_w = process.slots[ROW.input_curvature, a], 0.0, 0.0, 0.0
    for top in range(0, count, HEIGHT):
        first = top - top % WIDTH
        for j in range(first, count, WIDTH):
            gap = load_column(v, top) - load(v, j)
            k, slope = one_input_kernel(process.kind if product else GAUSSIAN, psi, gap)
            others = weight / 2 if j == first else weight
            if product:
                others = others * load_tile(whole, (top, j)) / (1 - weight + weight * k)
                k = (1 - weight) * (k - 1)
            store(panel, (0, j), others * k)
            store(panel, (HEIGHT, j), -psi * psi * others * slope * gap)
        for row in range(HEIGHT if top + HEIGHT < count else count - top):
            i, weight_alpha, psi_alpha, kappa_alpha = top + row, 0.0, 0.0, 0.0
            for j in range(first, count, WIDTH):
                by_weight, by_v = load(panel, (row, j)), load(panel, (HEIGHT + row, j))
                alphas, w = load(alpha, j), load(found.w, (i, j))
                by_psi = by_v * (v[i] - load(v, j))
                weight_alpha += by_weight * alphas
                weight_w += by_weight * w
                _add(rows, of_weight, j, by_weight * alpha[i])
                psi_alpha += by_psi * alphas
                psi_w += by_psi * w
                _add(rows, of_psi, j, by_psi * alpha[i])
                if of_kappa != ABSENT:
                    by_kappa = by_v * (moves[i] - load(moves, j))
                    kappa_alpha += by_kappa * alphas
                    kappa_w += by_kappa * w
                    _add(rows, of_kappa, j, by_kappa * alpha[i])
            rows[of_weight, i] += total(weight_alpha)
            rows[of_psi, i] += total(psi_alpha)
            if of_kappa != ABSENT:
                rows[of_kappa, i] += total(kappa_alpha)
    found.gradient[of_weight], found.gradient[of_psi] = total(weight_w), total(psi_w)
    if of_kappa != ABSENT:
        found.gradient[of_kappa] += total(kappa_w)


@formula
def _of_trend(process: Process, count: int, found: Derivatives) -> None:
    """The trend is trend·vv' for each input, and its warp changes that by trend·(∂v v' + v ∂v')."""
    trend, alpha, rows, of_trend = process.states[0].trend, process.solved[1], found.rows, process.slots[ROW.trend, 0]
    gemm(AS_IS, AS_IS, len(alpha), len(process.axes), count, trend, found.w, process.points, 0.0, found.panel)
    for a in range(len(process.axes)):
        v, moves, w_v, of_kappa = (
            process.points[a],
            found.moves[a],
            found.panel[a],
            process.slots[ROW.input_curvature, a],
        )
        v_alpha, moves_alpha = trend * dot(v, alpha), trend * dot(moves, alpha)
        found.gradient[of_trend] += dot(v, w_v) / 2
        for i in range(0, count, WIDTH):
            _add(rows, of_trend, i, v_alpha * load(v, i))
        if of_kappa != ABSENT:
            found.gradient[of_kappa] += dot(moves, w_v)
            for i in range(0, count, WIDTH):
                change = v_alpha * load(moves, i) + moves_alpha * load(v, i)
                _add(rows, of_kappa, i, change)


@formula
def _of_noise(process: Process, sites: Sites, found: Derivatives) -> None:
    state, slots, gradient, sizes = process.states[0], process.slots, found.gradient, sites.sizes
    by_noise = (len(sites.y) - len(sizes) + state.slack - state.scatter / state.amplitude) / state.noise / 2
    for i in range(len(sizes)):
        by_noise += found.w[i, i] / sizes[i] / 2
        found.rows[slots[ROW.noise, 0], i] = state.free_noise * process.solved[1, i] / sizes[i]
    gradient[slots[ROW.noise, 0]] = state.free_noise * by_noise
    found.within[slots[ROW.noise, 0]] = state.free_noise / state.noise
    if state.trend:  # the noise's floor follows the prior variance
        gradient[slots[ROW.trend, 0]] += state.trend_floor * by_noise
    for a in range(0 if process.product else len(process.axes)):
        if process.axes[a].term_weight:
            gradient[slots[ROW.term_weight, a]] += NUGGET_FLOOR * process.axes[a].term_weight * by_noise


@formula
def _of_output_warp(process: Process, sites: Sites, block: int, found: Derivatives) -> None:
    state, y, z, change, slot = process.states[0], sites.y, process.z, found.by_run, process.slots[block, 0]
    kappa, power, slope = state.curvature, state.power, 0.0
    for run in range(len(y)):
        site, raised = sites.of_runs[run], 1 + kappa * power * z[run]
        if block == ROW.curvature:
            change[run] = (raised * y[run] / (1 + kappa * y[run]) - z[run]) * (1 / kappa - kappa)
        else:
            change[run] = (log1p(kappa * y[run]) * raised / kappa - z[run]) / power
        pull = process.solved[1, site] / sites.sizes[site] + (z[run] - process.solved[0, site]) / state.noise
        slope += sites.precisions[run] * change[run] * pull / state.amplitude
        found.rows[slot, site] -= sqrt(2.0) * sites.precisions[run] * change[run] / sites.sizes[site]
    for step in range(len(sites.below) if len(sites.below) > 1 else 0):
        low, high = sites.below[step], sites.above[step]
        slope -= (len(y) - 1) / len(sites.below) * (change[high] - change[low]) / (z[high] - z[low])
    found.gradient[slot] = slope


@formula
def _profile(state: Any, solved: Array, count: int, runs: int, rows: Array, within: Array) -> None:
    """Profiling out the amplitude and the constant takes from each row its parts along z̄ − constant and along 1."""
    ones, length = 0.0, 1 / sqrt(2 * state.amplitude)
    for i in range(count):
        ones += solved[2, i]
    for slot in range(len(rows)):
        along_z = (within[slot] * state.scatter + dot(rows[slot], solved[1])) / ((runs - 1) * state.amplitude)
        if state.slack:  # the amplitude is not free, but follows the noise
            along_z = within[slot]
        along_one = dot(rows[slot], solved[2]) / ones
        for i in range(0, count, WIDTH):
            rest = load(rows, (slot, i)) - along_z * (load(solved, (0, i)) - state.constant) - along_one
            store(rows, (slot, i), length * rest)
        within[slot] = length * (within[slot] - along_z) * sqrt(state.scatter)


@outline
def differentiate(process: Process, sites: Sites, root: Array, spare: Array, found: Derivatives) -> None:
    """Fill the gradient and the average information at the last evaluation, which left `root` and `spare`."""
    count, size, rows = len(sites.sizes), len(found.gradient), found.rows
    for slot in range(size):
        found.gradient[slot], found.within[slot] = 0.0, 0.0
        for i in range(0, count, WIDTH):
            store(rows, (slot, i), 0.0)
    for a in range(len(process.axes)):
        kappa = process.axes[a].curvature
        for i in range(0, count, WIDTH):
            u = load(sites.u, (a, i))
            move = (u / (1 + kappa * u) - load(process.points, (a, i))) * (1 / kappa - kappa if kappa else 0.0)
            store(found.moves, (a, i), move)
    _fill_w(process, count, root, spare, found.w)
    if not process.product:
        _of_radial(process, sites.falling, sites.raised, spare, found)
    for a in range(len(process.axes)):
        if process.axes[a].term_weight:
            _of_term(process, a, count, spare, found)
    if process.states[0].trend:
        _of_trend(process, count, found)
    _of_noise(process, sites, found)
    for block in range(ROW.curvature, ROW.power + 1 if process.states[0].curvature else 0):
        _of_output_warp(process, sites, block, found)
    _profile(process.states[0], process.solved, count, len(sites.y), rows, found.within)
    trmm(LEFT, LOWER, AS_IS, NON_UNIT, count, size, 1.0, root, rows)
    syrk(LOWER, TRANSPOSED, size, count, 1.0, rows, 0.0, found.information)
    syr(LOWER, size, 1.0, found.within, found.information)
