"""What a reliability study's model says: the estimate, the design points and the inputs' importance factors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import rel_entr

from uqbands.data.categories import MAX_CATEGORIES
from uqbands.numerics.arrays import Array, Indices, Mask, evenly_spaced

from .law import Law
from .model import LimitStateModel
from .sampler import WeightedSample

_MAX_DESIGN_POINTS, _MIN_REGION_SHARE = 6, 0.02  # a failure region with less of the probability is not listed
_SAME_REGION = 0.8  # a point is in a design point's region if its projection on it is this share of its length
_OUTWARD_FACTOR, _ROTATIONS, _ROTATED_FAILURES = 1.5, 40, 500


@dataclass(frozen=True, eq=False)
class Findings:
    estimate: float
    without_crashes: float | None  # the part of the estimate that exceeds a threshold
    unexplained_crashes: Indices  # the runs with no output that lie in no crash region
    miss_probability: float  # that the exploration would miss an island of failure like one that it found
    design_points: Array  # in standard normal space, one for each failure region
    shares: Array  # of the probability, in each of those regions
    importance: Array  # of each input


def _design_point(model: LimitStateModel, law: Law, start: Array) -> Array:
    """Solve FORM's problem: find the failure that is nearest to the origin. Keep `start` if the solver does worse.

    No gradient guides a discrete input, so it keeps its value, unless its median fails too.
    """

    def performance(u: Array) -> float:
        return float(model.performance(law.physical(u[None]), 0.0)[0, 0])

    for variable in law.stepped:
        start = usual if performance(usual := np.where(np.arange(len(start)) == variable, 0, start)) >= 0 else start
    ends = np.where(np.isin(np.arange(len(start)), law.stepped), start, [[-np.inf], [np.inf]])
    options = {"constraints": {"type": "ineq", "fun": performance}, "options": {"maxiter": 30, "eps": 1e-3}}
    u = minimize(lambda u: (u @ u / 2, u), start, jac=True, method="SLSQP", bounds=ends.T, **options).x
    return u if performance(u) > -1e-4 and u @ u <= start @ start else start


def _miss_probability(fails: Callable[[Array], Mask], failures: Array, directions: Array, explored: Array) -> float:
    """Return the chance that no `explored` point would fall in an island of failure, were it rotated about the origin.

    An island is a failure region with safe points beyond it. No trend reveals it, and rotation keeps its probability.
    """
    regions, generator = (failures @ directions).argmax(axis=1), np.random.default_rng(0)
    fails_outward = fails(_OUTWARD_FACTOR * failures)
    islands = [region for region in np.unique(regions) if fails_outward[regions == region].mean() < 0.5]
    misses = np.zeros(len(islands))
    for _ in range(_ROTATIONS if islands else 0):
        rotated = explored @ np.linalg.qr(generator.normal(size=(len(directions),) * 2))[0]
        misses += ~np.isin(islands, (rotated[fails(rotated)] @ directions).argmax(axis=1))
    return float(misses.max(initial=0) / _ROTATIONS)


def _importance(law: Law, u: Array, weights: Array) -> Array:
    """Return the change in each normal score's mean square, given failure. For a linear limit state it is FORM's α².

    Categories have no order, so a discrete input takes twice its Kullback-Leibler divergence, which is about the same.
    """
    change, x = np.zeros(len(law.names)), law.physical(u)
    change[law.random] = np.abs(weights @ law.copula.scores(u) ** 2 - 1)
    for steps in law.steps:
        if len(steps.values) <= MAX_CATEGORIES:
            given_failure = np.bincount(np.searchsorted(steps.values, x[:, steps.place]), weights, len(steps.values))
            change[steps.place] = 2 * max(rel_entr(given_failure, steps.probabilities + 1e-300).sum(), 0)
    return change / (change.sum() or 1.0)


def findings_of(
    model: LimitStateModel, law: Law, sample: WeightedSample, crashes: Indices, explored: Array
) -> Findings:
    """`crashes` are the unexplained ones, and `explored` the runs that were not placed near known failures, as u."""
    x = law.physical(sample.u)
    failing, exceeding = model.fails(x), model.with_crashes_safe().fails(x)
    u, weights = sample.u[failing], sample.weights[failing]
    points, left = list[Array](), np.ones(len(u), bool)
    while len(points) < _MAX_DESIGN_POINTS and weights[left].sum() > _MIN_REGION_SHARE * weights.sum():
        start = u[left][np.vecdot(u[left], u[left]).argmin()]
        point = _design_point(model, law, start)
        if not any(point @ known >= _SAME_REGION * known @ known for known in points):
            points.append(point)
        for known in (point, start):
            left &= u @ known < _SAME_REGION * known @ known
    if not points:
        return Findings(0.0, 0.0, crashes, 0.0, np.empty((0, law.dimension)), np.empty(0), np.zeros(len(law.names)))
    directions = np.transpose(points) / (np.linalg.norm(points, axis=1) + 1e-100)
    shares = np.bincount((u @ directions).argmax(axis=1), weights, len(points)) / weights.sum()
    failures = u[evenly_spaced(len(u), _ROTATED_FAILURES)]
    miss = _miss_probability(lambda u: model.fails(law.physical(u)), failures, directions, explored)
    estimates = sample.probability(failing), sample.probability(exceeding)
    return Findings(*estimates, crashes, miss, np.array(points), shares, _importance(law, u, weights / weights.sum()))
