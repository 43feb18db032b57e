"""What a reliability study found: an estimate, the checked bracket, the design points and the inputs' importance."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from uqbands.metrics.hits import coverage_interval
from uqbands.numerics.arrays import Array, Indices, Mask, evenly_spaced

from .law import Law
from .sampler import Pool, RareSet
from .states import States

CONFIDENCE = 0.95
SAMPLER_CONFIDENCE, _CHECK_CONFIDENCE = 0.995, 0.955  # their risks add up to the bracket's
_MOST_DESIGN_POINTS, _SLIGHT = 6, 0.02  # a region with less of the probability is not listed
_FARTHER, _TURNS, _TURNED_FAILURES = 1.5, 40, 500
_SAME_REGION = 0.8  # a point is in a design point's region if it goes this share of the way along it


@dataclass(frozen=True, eq=False)
class Zone:
    """The frozen model's critical zone. `error` is the sampler's, as a share of any probability within it."""

    states: States
    region: RareSet
    probability: float
    error: float

    def bracket(self, failures: int, undecided: int, runs: int) -> tuple[float, float]:
        """The check runs' failures are binomial, whatever the model. One with no outcome may go either way."""
        low = coverage_interval(failures, runs, _CHECK_CONFIDENCE)[0]
        high = coverage_interval(failures + undecided, runs, _CHECK_CONFIDENCE)[1]
        return self.probability * max(1 - self.error, 0) * low, min(self.probability * (1 + self.error) * high, 1.0)


@dataclass(frozen=True, eq=False)
class Findings:
    estimate: float
    by_limits: float | None  # the part of it that is no crash
    scattered: Indices  # the runs with no output that no crash region explains
    escape: float  # the chance that the search would miss a region like one that it found
    design_points: Array  # in standard normal space, one for each failure region
    shares: Array  # of the probability, in each of those regions
    importance: Array  # of each input


def _nearest_failure(states: States, law: Law, start: Array) -> Array:
    def height(u: Array) -> float:
        return float(states.heights(law.physical(u[None]), (0.0,))[0, 0])

    options = {"maxiter": 30, "eps": 1e-3}
    found = minimize(
        lambda u: (u @ u / 2, u),
        start,
        jac=True,
        constraints={"type": "ineq", "fun": height},
        method="SLSQP",
        options=options,
    ).x
    return found if height(found) > -1e-4 and found @ found <= start @ start else start


def _escape(fail: Callable[[Array], Mask], failures: Array, directions: Array, searched: Array) -> float:
    """Return the chance that no run of the search would fall in an enclosed failure region, turned about the origin.

    A region is enclosed if it is safe again farther out. It shows in no trend, and turning it keeps its probability.
    """
    regions, generator = (failures @ directions).argmax(axis=1), np.random.default_rng(0)
    enclosed = [own for own in np.unique(regions) if fail(_FARTHER * failures[regions == own]).mean() < 0.5]
    if not enclosed:
        return 0.0
    missed = np.zeros(len(enclosed))
    for _ in range(_TURNS):
        turned = searched @ np.linalg.qr(generator.normal(size=(len(directions),) * 2))[0]
        missed += ~np.isin(enclosed, (turned[fail(turned)] @ directions).argmax(axis=1))
    return float(missed.max() / _TURNS)


def findings_of(states: States, law: Law, pool: Pool, scattered: Indices, searched: Array) -> Findings:
    """`searched` are the runs that were not placed near known failures, in standard normal space."""

    def fail(u: Array) -> Mask:
        return states.heights(law.physical(u), (0.0,))[0] >= 0

    x = law.physical(pool.u)
    failing, passing = (own.heights(x, (0.0,))[0] >= 0 for own in (states, states.with_crashes_safe()))
    u, weights = pool.u[failing], pool.weights[failing]
    points, left = list[Array](), np.ones(len(u), bool)
    while len(points) < _MOST_DESIGN_POINTS and weights[left].sum() > _SLIGHT * weights.sum():
        start = u[left][np.vecdot(u[left], u[left]).argmin()]
        point = _nearest_failure(states, law, start)
        if not any(point @ own >= _SAME_REGION * own @ own for own in points):
            points.append(point)
        for own in (point, start):
            left &= u @ own < _SAME_REGION * own @ own
    if not points:
        return Findings(0.0, 0.0, scattered, 0.0, np.empty((0, law.dimension)), np.empty(0), np.zeros(law.dimension))
    directions = np.transpose(points) / (np.linalg.norm(points, axis=1) + 1e-100)
    regions = (u @ directions).argmax(axis=1)
    # How much farther out each input is among the failures than it usually is. For a plane, these are FORM's α².
    excess = np.abs(weights @ law.copula.scores(u) ** 2 / weights.sum() - 1)
    shares = np.bincount(regions, weights, len(points)) / weights.sum()
    estimate, by_limits = (min(float(pool.weights @ own), 1.0) for own in (failing, passing))
    escape = _escape(fail, u[evenly_spaced(len(u), _TURNED_FAILURES)], directions, searched)
    return Findings(estimate, by_limits, scattered, escape, np.array(points), shares, excess / excess.sum())
