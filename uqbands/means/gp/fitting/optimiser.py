"""The mode of a candidate's posterior, by Levenberg-Marquardt steps on the average information, and its evidence."""

from math import log1p
from typing import Any

import numpy as np
from scipy.linalg import lapack

from uqbands.numerics.arrays import Array, clamp
from uqbands.numerics.compiled import compiled
from uqbands.numerics.linear import inverse_root
from uqbands.numerics.warps import clamped

from .likelihood import Likelihood
from .parameters import DEGREES, Candidate

_MAX_STEPS = 100
_TOLERANCE = 0.5  # a gain in log-likelihood that an average's predictions would not show
_SECANTS = 4  # older steps describe another part of the surface
_MAX_SECANT_GAIN = 15.0  # across a larger one, the curvature has changed too much for a secant to describe it
_RELATIVE_DAMPING = 1e-4  # of a parameter's curvature, which reaches 1e12 for a warp that is nearly exact
_FACTOR = 4.0  # by which the damping moves, and a failed step is cut
_OPTIMISM = 4.0  # after two steps, a candidate seldom gains more than this many times its last or next step, plus one


@compiled
def _prior_loss(priors: Any, theta: Array) -> float:
    loss = 0.0
    for j in range(len(theta)):
        offset = (theta[j] - priors[j].centre) / priors[j].scale
        loss += (DEGREES + 1) / 2 * log1p(offset * offset / DEGREES)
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
        offset = theta[j] - priors[j].centre
        precision = (DEGREES + 1) / (DEGREES * priors[j].scale ** 2 + offset**2)  # of the parabola above the prior
        gradient[j] += precision * offset
        curvature[j, j] += precision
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
        system[j, j] += 1e30 if pinned else damping * ((2 / priors[j].scale) ** 2 + _RELATIVE_DAMPING * curvature[j, j])


@compiled
def _advance(priors: Any, theta: Array, gradient: Array, curvature: Array, move: Array) -> tuple[float, float]:
    """Overwrite Newton's `move` with the next parameters, cut so that none moves by more than its prior's scale.

    Return the gains predicted for the whole move, and for it as it is cut.
    """
    longest, whole, gain = 1.0, 0.0, 0.0
    for j in range(len(theta)):
        whole += gradient[j] * move[j] / 2
        length = abs(move[j]) / priors[j].scale
        longest = length if length > longest else longest
    for j in range(len(theta)):
        move[j] = clamped(theta[j] - move[j] / longest, priors[j].low, priors[j].high)
    for j in range(len(theta)):
        slope = gradient[j]
        for k in range(len(theta)):
            slope += curvature[j, k] * (move[k] - theta[k]) / 2
        gain -= slope * (move[j] - theta[j])
    return whole, gain


def occam_penalty(information: Array, scales: Array, runs: int) -> float:
    """Return how much the mode's height flatters a candidate.

    With A the information in units of the priors' `scales`, the runs determine p = tr A(I + A)⁻¹ parameters (MacKay,
    1992). Laplace's penalty, ½ log|I + A|, is right for a fit with as many of them as runs. With runs to spare it would
    punish an exact law for being exact, so up to half of it gives way to ½ p.
    """
    scaled = information * scales[:, None] * scales
    scaled.flat[:: len(scaled) + 1] = 1 + (1 + 1e-9) * scaled.diagonal()  # past 1e16, the 1 alone is lost to rounding
    root = inverse_root(scaled)
    determined = len(root) - np.vdot(root, root)
    spare = min(max(1 - determined / runs, 0), 1 / 2)
    return float(spare * determined / 2 - (1 - spare) * np.log(root.diagonal()).sum())


def maximise(likelihood: Likelihood, start: Array, bounds: Array, to_beat: float = np.inf) -> Candidate:
    """Start from the table `start`, or the prior's centre where that is NaN. Likewise, `bounds` replace the prior's.

    It gives up as soon as the loss is unlikely to get under `to_beat`.
    """
    layout = likelihood.layout
    priors, theta = layout.priors.copy(), start[layout.present]
    given = np.array([side[layout.present] for side in bounds])
    low, high = priors["low"], priors["high"] = np.where(np.isnan(given), [priors["low"], priors["high"]], given)
    priors["centre"] = clamp(priors["centre"], low, high)
    theta = clamp(np.where(np.isnan(theta), priors["centre"], theta), low, high)

    def loss_at(trial: Array) -> float:
        try:
            return likelihood(trial) + _prior_loss(priors, trial)
        except np.linalg.LinAlgError:
            return np.inf

    path, system = np.empty((_MAX_STEPS + 2, 2, len(theta))), np.empty((len(theta), len(theta)))
    loss, last_gain, damping, step, first, moved = loss_at(theta), np.inf, 1.0, -1, 0, True
    for _ in range(_MAX_STEPS if loss < np.inf else 0):
        if moved:
            step += 1
            first = max(step - _SECANTS, first) if last_gain < _MAX_SECANT_GAIN else step
            gradient, curvature = likelihood.derivatives()
            information = curvature.copy()
            if step == 2 and to_beat < np.inf:
                to_beat -= occam_penalty(information, priors["scale"], len(likelihood.data.y))
            _quadratic_model(priors, theta, gradient, curvature, path, first, step)
        _damped_system(priors, theta, gradient, curvature, damping, system)
        _, trial, failed = lapack.dposv(system.T, gradient, 1, 1)
        if failed:
            moved, damping = False, _FACTOR * damping + 1
            continue
        promised, expected = _advance(priors, theta, gradient, curvature, trial)
        if promised < _TOLERANCE and (last_gain < 10 * _TOLERANCE or not moved):
            break
        if moved and step >= 2 and loss - _OPTIMISM * (max(promised, last_gain) + 1) > to_beat:
            break
        if not (gain := loss - loss_at(trial)) > 0:  # the direction is usually right, and the step too long
            trial = theta + (trial - theta) / _FACTOR
            gain, expected = loss - loss_at(trial), np.inf
        if moved := gain > 0:
            theta, loss, last_gain = trial, loss - gain, gain
            damping *= 1 / _FACTOR if gain > expected / 2 else 1 if gain > expected / _FACTOR else 2
        else:
            damping = _FACTOR * damping + 1
    if loss < np.inf:
        loss += occam_penalty(information, priors["scale"], len(likelihood.data.y))
    return Candidate(likelihood.structure, layout.table(theta), bounds, loss)
