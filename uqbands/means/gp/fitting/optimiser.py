"""The mode of a candidate's posterior, by Levenberg-Marquardt steps on the average information, and its evidence.

Symmetric matrices are kept above their diagonal.
"""

from math import isnan, log, log1p
from typing import Any, NamedTuple

import numpy as np

from uqbands.means.gp.structure import Structure
from uqbands.numerics.arrays import Array
from uqbands.numerics.blas import LOWER, posv, symv, syr
from uqbands.numerics.compiled import compiled, formula
from uqbands.numerics.lanes import at_least
from uqbands.numerics.linear import invert_root
from uqbands.numerics.warps import clamped

from .derivatives import Derivatives, differentiate
from .likelihood import Process, evaluate
from .observations import Sites
from .parameters import ABSENT, DEGREES, Candidate, layout_of

_MAX_STEPS = 100
_TOLERANCE = 0.5  # a gain in log-likelihood that an average's predictions would not show
_MAX_SECANT_GAIN = 15.0  # across a larger one, the curvature has changed too much for a secant to describe it
_RELATIVE_DAMPING = 1e-4  # of a parameter's curvature, which reaches 1e12 for a warp that is nearly exact
_FACTOR = 4.0  # by which the damping moves, and a failed step is cut


class Rules(NamedTuple):
    secants: int = 4  # older steps describe another part of the surface
    optimism: float = 4.0  # after two steps, a candidate seldom gains more than this many times its last or next step
    occam: float = 1.0  # the weight of Occam's penalty


_RULES = Rules()


class _Workspace(NamedTuple):
    root: Array
    spare: Array
    curvature: Array
    system: Array
    path: Array  # (2, steps, parameters): each step's parameters and gradient
    trial: Array  # (1, parameters)
    vectors: Array


@formula
def _start(slots: Any, table: Array, bounds: Array, priors: Any, theta: Array) -> None:
    for row in range(len(slots)):
        for a in range(slots.shape[1]):
            if slots[row, a] != ABSENT:
                prior, given = priors[slots[row, a]], table[row, a]
                prior.low = prior.low if isnan(bounds[0, row, a]) else bounds[0, row, a]
                prior.high = prior.high if isnan(bounds[1, row, a]) else bounds[1, row, a]
                prior.centre = clamped(prior.centre, prior.low, prior.high)
                theta[slots[row, a]] = prior.centre if isnan(given) else clamped(given, prior.low, prior.high)


@formula
def _prior_loss(priors: Any, theta: Array) -> float:
    loss = 0.0
    for j in range(len(theta)):
        offset = (theta[j] - priors[j].centre) / priors[j].scale
        loss += (DEGREES + 1) / 2 * log1p(offset * offset / DEGREES)
    return loss


@formula
def _quadratic_model(
    priors: Any, theta: Array, gradient: Array, information: Array, room: _Workspace, first: int, step: int
) -> None:
    """Add the prior to the likelihood's derivatives, and correct the curvature by BFGS on the steps since `first`."""
    size, curvature, path = len(theta), room.curvature, room.path
    for j in range(size):
        offset = theta[j] - priors[j].centre
        # The precision of the parabola above the prior.
        precision = (DEGREES + 1) / (DEGREES * priors[j].scale * priors[j].scale + offset * offset)
        gradient[j] += precision * offset
        for k in range(j, size):
            curvature[j, k] = information[j, k]
        curvature[j, j] += precision
        path[0, step, j], path[1, step, j] = theta[j], gradient[j]
    move, found, expected = room.vectors[0], room.vectors[1], room.vectors[2]
    for past in range(first, step):
        for j in range(size):
            move[j], found[j] = path[0, past + 1, j] - path[0, past, j], path[1, past + 1, j] - path[1, past, j]
        symv(LOWER, size, 1.0, curvature, move, 0.0, expected)
        along_found, along_expected = 0.0, 0.0
        for j in range(size):
            along_found += move[j] * found[j]
            along_expected += move[j] * expected[j]
        if along_expected > 0 and along_found > 0.05 * along_expected:
            syr(LOWER, size, 1 / along_found, found, curvature)
            syr(LOWER, size, -1 / along_expected, expected, curvature)


@formula
def _propose(priors: Any, theta: Array, gradient: Array, damping: float, room: _Workspace) -> tuple[float, float]:
    """Fill the trial with Newton's step, cut so that no parameter moves by more than its prior's scale.

    One that presses on its bound cannot move. Return the gains predicted for the whole step and for it as it is cut,
    or NaN if the damped curvature is not definite.
    """
    size, curvature, system, trial = len(theta), room.curvature, room.system, room.trial[0]
    for j in range(size):
        for k in range(j, size):
            system[j, k] = curvature[j, k]
        prior, trial[j] = priors[j], gradient[j]
        pinned = theta[j] <= prior.low if gradient[j] > 0 else theta[j] >= prior.high
        system[j, j] += (
            1e30 if pinned else damping * (4 / (prior.scale * prior.scale) + _RELATIVE_DAMPING * curvature[j, j])
        )
    if posv(LOWER, size, 1, system, room.trial):
        return np.nan, np.nan
    longest, whole, gain, move, turn = 1.0, 0.0, 0.0, room.vectors[0], room.vectors[1]
    for j in range(size):
        whole += gradient[j] * trial[j] / 2
        longest = at_least(longest, abs(trial[j]) / priors[j].scale)
    for j in range(size):
        trial[j] = clamped(theta[j] - trial[j] / longest, priors[j].low, priors[j].high)
        move[j] = trial[j] - theta[j]
    symv(LOWER, size, 0.5, curvature, move, 0.0, turn)
    for j in range(size):
        gain -= (gradient[j] + turn[j]) * move[j]
    return whole, gain


@formula
def occam_penalty(information: Array, priors: Any, runs: int, root: Array) -> float:
    """Return how much the mode's height flatters a candidate. `root` is scratch.

    With A the information in units of the priors' scales, the runs determine p = tr A(I + A)⁻¹ parameters (MacKay,
    1992). Laplace's penalty, ½ log|I + A|, is right for a fit with as many of them as runs. With runs to spare it would
    punish an exact law for being exact, so up to half of it gives way to ½ p.
    """
    size = len(priors)
    for j in range(size):
        for k in range(j, size):
            root[j, k] = information[j, k] * priors[j].scale * priors[k].scale
        root[j, j] = 1 + (1 + 1e-9) * root[j, j]  # past 1e16, the 1 alone is lost to rounding
    if not invert_root(root, size):
        return np.inf
    determined, laplace = 1.0 * size, 0.0
    for j in range(size):
        laplace -= log(root[j, j])
        for k in range(j, size):
            determined -= root[j, k] * root[j, k]
    spare = clamped(1 - determined / runs, 0.0, 0.5)
    return spare * determined / 2 + (1 - spare) * laplace


@compiled
def _descend(
    process: Process,
    sites: Sites,
    start: Array,
    bounds: Array,
    priors: Any,
    to_beat: float,
    rules: Rules,
    theta: Array,
    found: Derivatives,
    room: _Workspace,
) -> float:
    """Fill `theta` with the mode, and return minus the log evidence."""
    _start(process.slots, start, bounds, priors, theta)
    trial, runs = room.trial[0], len(sites.y)
    loss = evaluate(process, sites, theta, room.root, room.spare) + _prior_loss(priors, theta)
    if not loss < np.inf:
        return np.inf
    last_gain, damping, step, first, moved = np.inf, 1.0, -1, 0, True
    for _ in range(_MAX_STEPS):
        if moved:
            step += 1
            first = step if last_gain >= _MAX_SECANT_GAIN else first + (step - first > rules.secants)
            differentiate(process, sites, room.root, room.spare, found)
            if step == 2 and to_beat < np.inf:
                to_beat -= rules.occam * occam_penalty(found.information, priors, runs, room.system)
            _quadratic_model(priors, theta, found.gradient, found.information, room, first, step)
        promised, expected = _propose(priors, theta, found.gradient, damping, room)
        if promised < _TOLERANCE and (last_gain < 10 * _TOLERANCE or not moved):
            break
        if moved and step >= 2 and loss - rules.optimism * (at_least(promised, last_gain) + 1) > to_beat:
            break
        moved = False
        for _ in range(0 if isnan(promised) else 2):
            gain = loss - evaluate(process, sites, trial, room.root, room.spare) - _prior_loss(priors, trial)
            if gain > 0:
                loss, last_gain, moved = loss - gain, gain, True
                break
            for j in range(len(theta)):  # the direction is usually right, and the step too long
                trial[j] = theta[j] + (trial[j] - theta[j]) / _FACTOR
            expected = np.inf
        if moved:
            for j in range(len(theta)):
                theta[j] = trial[j]
            damping *= 1 / _FACTOR if last_gain > expected / 2 else 1.0 if last_gain > expected / _FACTOR else 2.0
        else:
            damping = _FACTOR * damping + 1
    return loss + rules.occam * occam_penalty(found.information, priors, runs, room.system)


def maximise(structure: Structure, sites: Sites, start: Array, bounds: Array, to_beat: float = np.inf) -> Candidate:
    """Start from the table `start`, or the prior's centre where that is NaN. Likewise, `bounds` replace the prior's.

    It gives up as soon as the loss is unlikely to get under `to_beat`.
    """
    (inputs, size), process = sites.u.shape, Process.of(structure, sites)
    layout = layout_of(structure, inputs)
    theta = np.empty(count := len(layout.priors))
    shapes = (size, size), (size, size), (count, count), (count, count), (2, _MAX_STEPS, count), (1, count), (3, count)
    room = Derivatives.of(sites, count), _Workspace(*map(np.empty, shapes))
    loss = _descend(process, sites, start, bounds, layout.priors.copy(), to_beat, _RULES, theta, *room)
    return Candidate(structure, layout.table(theta), bounds, loss)
