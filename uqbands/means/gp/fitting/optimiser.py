"""The mode of a candidate's posterior, by Levenberg-Marquardt steps on the average information."""

from math import log1p
from typing import Any

import numpy as np
from scipy.linalg import lapack

from uqbands.means.gp.structure import Candidate, Layout
from uqbands.numerics.arrays import Array, clamp
from uqbands.numerics.compiled import compiled
from uqbands.numerics.warps import clamped

from .evidence import occam_charge
from .likelihood import Likelihood

_ENOUGH, _ENOUGH_A_SITE = 0.6, 2e-3  # a gain in log-likelihood that an average's predictions would not show
_EXACT, _IF_EXACT = 1e-8, 0.1  # with less noise than this, valleys are long and narrow: a share of that gain will do
_SECANTS = 4  # older steps describe another part of the surface
_CALM = 15.0  # across a larger gain the curvature has changed too much for a secant to describe it
_LONGEST = 2.0  # in the priors' units: the likelihood is far from quadratic beyond
_OWN_DAMPING = 1e-4  # of a parameter's curvature, which reaches 1e12 for a warp that is nearly exact
# After two steps, a candidate seldom gains more than four times its last or next step, plus three units.
_TRIAL_STEPS, _HOPE_FACTOR, _HOPE = 2, 4.0, 3.0
_PRIOR_FORGIVEN = 0.5  # the priors steady a fit, but are too rough a guess to count in full between structures


@compiled
def _prior_loss(priors: Any, theta: Array) -> float:
    loss = 0.0
    for j in range(len(theta)):
        offset = (theta[j] - priors[j].centre) / priors[j].spread
        loss += 2.5 * log1p(offset * offset / 4)
    return loss


@compiled
def _quadratic_model(
    priors: Any, theta: Array, gradient: Array, curvature: Array, path: Array, first: int, step: int
) -> None:
    """Add the prior to the likelihood's derivatives, and correct the curvature by BFGS on the steps since `first`.

    `path`, (steps, 2, parameters), records each step's parameters and gradient. Its last two rows are scratch.
    """
    size = len(theta)
    for j in range(size):
        offset, spread = theta[j] - priors[j].centre, priors[j].spread
        firmness = 5 / (4 * spread * spread + offset * offset)  # of the parabola that touches the prior from above
        gradient[j] += firmness * offset
        curvature[j, j] += firmness
        path[step, 0, j], path[step, 1, j] = theta[j], gradient[j]
    move, found, expected = path[-1, 0], path[-1, 1], path[-2, 0]
    for past in range(first, step):
        for j in range(size):
            move[j], found[j] = path[past + 1, 0, j] - path[past, 0, j], path[past + 1, 1, j] - path[past, 1, j]
        along_found, along_expected = 0.0, 0.0
        for j in range(size):
            total = 0.0
            for k in range(size):
                total += curvature[j, k] * move[k]
            expected[j] = total
            along_found += move[j] * found[j]
            along_expected += move[j] * total
        if along_expected > 0 and along_found > 0.05 * along_expected:
            for j in range(size):
                added, removed = found[j] / along_found, expected[j] / along_expected
                for k in range(size):
                    curvature[j, k] += added * found[k] - removed * expected[k]


@compiled
def _damped_system(priors: Any, theta: Array, gradient: Array, curvature: Array, damping: float, system: Array) -> None:
    """Fill `system` with the damped curvature, in which a parameter that presses on its bound cannot move."""
    for j in range(len(theta)):
        for k in range(len(theta)):
            system[j, k] = curvature[j, k]
        pinned = theta[j] <= priors[j].low if gradient[j] > 0 else theta[j] >= priors[j].high
        system[j, j] += (
            1e30
            if pinned
            else damping / (priors[j].unit * priors[j].unit) + (1e-12 + _OWN_DAMPING * damping) * curvature[j, j]
        )


@compiled
def _advance(priors: Any, theta: Array, gradient: Array, curvature: Array, move: Array) -> tuple[float, float]:
    """Overwrite Newton's `move` with the next parameters. Return the gains predicted for it whole, and as it is cut."""
    longest, whole, gain = _LONGEST, 0.0, 0.0
    for j in range(len(theta)):
        whole += gradient[j] * move[j] / 2
        length = abs(move[j]) / priors[j].unit
        longest = length if length > longest else longest
    for j in range(len(theta)):
        move[j] = clamped(theta[j] - move[j] * _LONGEST / longest, priors[j].low, priors[j].high)
    for j in range(len(theta)):
        slope = gradient[j]
        for k in range(len(theta)):
            slope += curvature[j, k] * (move[k] - theta[k]) / 2
        gain -= slope * (move[j] - theta[j])
    return whole, gain


def _started(layout: Layout, start: Array, limits: Array) -> tuple[np.ndarray, Array]:
    """Return the priors, held within the limits, and the first vector."""
    priors, theta = layout.priors, start[layout.present]
    low, high = (limit[layout.present] for limit in limits)
    if not np.isnan(low).all():
        priors = priors.copy()
        priors["low"], priors["high"] = np.where(np.isnan(low), [priors["low"], priors["high"]], [low, high])
        priors["centre"] = clamp(priors["centre"], priors["low"], priors["high"])
    return priors, clamp(np.where(np.isnan(theta), priors["centre"], theta), priors["low"], priors["high"])


def maximise(likelihood: Likelihood, start: Array, limits: Array, steps: int, to_beat: float = np.inf) -> Candidate:
    """Start from the table `start`, and from the prior's centre where that is NaN.

    Two tables of `limits` replace the priors' bounds where they are not NaN. It gives up as soon as the loss is
    unlikely to get under `to_beat`.
    """
    priors, theta = _started(likelihood.layout, start, limits)

    def loss_at(trial: Array) -> float:
        try:
            return likelihood(trial) + _prior_loss(priors, trial)
        except np.linalg.LinAlgError:
            return np.inf

    def charge() -> float:
        occam = occam_charge(information, priors["spread"], len(likelihood.data.y))
        return occam - _PRIOR_FORGIVEN * _prior_loss(priors, theta)

    usually_enough = max(_ENOUGH, _ENOUGH_A_SITE * likelihood.data.site_count)
    path, system = np.empty((steps + 2, 2, len(theta))), np.empty((len(theta), len(theta)))
    loss, last_gain, damping, step, first, moved = loss_at(theta), np.inf, 1.0, -1, 0, True
    for _ in range(steps if loss < np.inf else 0):
        if moved:
            step += 1
            first = max(step - _SECANTS, first) if last_gain < _CALM else step
            gradient, curvature = likelihood.derivatives()
            information = curvature.copy()
            if step == _TRIAL_STEPS and to_beat < np.inf:
                to_beat -= charge()
            _quadratic_model(priors, theta, gradient, curvature, path, first, step)
        _damped_system(priors, theta, gradient, curvature, damping, system)
        _, trial, failed = lapack.dposv(system.T, gradient, 1, 1)
        if failed:
            moved, damping = False, 10 * damping + 1
            continue
        promised, expected = _advance(priors, theta, gradient, curvature, trial)
        enough = usually_enough * (_IF_EXACT if likelihood.states[0]["own_noise"] < _EXACT else 1.0)
        if promised < enough and (last_gain < 10 * enough or not moved):
            break
        if moved and step >= _TRIAL_STEPS and loss - _HOPE_FACTOR * max(promised, last_gain) - _HOPE > to_beat:
            break
        gain = loss - loss_at(trial)
        if not gain > 0:  # the direction is usually right: go back to the bottom of a parabola along it
            share = min(max(expected / (2 * (expected - gain)), 0.15), 0.5) if expected > 0 else 0.15
            trial = theta + share * (trial - theta)
            gain, expected = loss - loss_at(trial), np.inf
        if moved := gain > 0:
            theta, loss, last_gain = trial, loss - gain, gain
            damping *= 0.3 if gain > 0.6 * expected else 1 if gain > 0.25 * expected else 2
        else:
            damping = 4 * damping + 1
    if loss < np.inf:
        loss += charge()
    return Candidate(likelihood.structure, likelihood.layout.table(theta), limits, loss)
