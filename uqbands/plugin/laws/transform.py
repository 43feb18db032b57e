"""From an OpenTURNS distribution to a `Law`, which a file can hold without any code."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import openturns as ot
from scipy.special import ndtr, ndtri

from uqbands.data.table import Names, Table, listed
from uqbands.numerics.arrays import Array
from uqbands.studies.rare.law import MAX_SCORE, SCORES, Copula, GaussianCopula, Law, Steps

_FAMILIES = ("AliMikhailHaq", "Clayton", "FarlieGumbelMorgenstern", "Frank", "Galambos", "Gumbel", "Joe", "Plackett")
_MAX_CONTRACTIONS = 8  # of 5% each: they bring the farthest point in to five standard deviations
_NO_TRANSFORM = "OpenTURNS cannot compute this copula's Rosenblatt transform, which the sampler needs"


class UnusableCopula(ValueError):
    """The copula has no usable transform from independent normal variables."""


def probes(dimension: int) -> Array:
    """Return fixed points of standard normal space, at which to test or recognise a copula."""
    return np.random.default_rng(0).normal(size=(20, dimension))


def _applied(transform: ot.Function, points: Array, centre: float, contractions: int = 0) -> Array:
    """OpenTURNS' root finder can fail past 5.5 standard deviations. Only such points are moved in until it works."""
    try:
        values = np.array(transform(np.ascontiguousarray(points))) if len(points) else points
        if not np.isnan(values).any():
            return values
    except RuntimeError:
        pass
    if len(points) > 1:
        return np.vstack([_applied(transform, half, centre) for half in np.array_split(points, 2)])
    if contractions == _MAX_CONTRACTIONS:
        raise UnusableCopula(_NO_TRANSFORM)
    return _applied(transform, centre + 0.95 * (points - centre), centre, contractions + 1)


class _ByRosenblatt:
    copula: ot.Distribution

    def scores(self, u: Array) -> Array:
        uniform = _applied(ot.Function(ot.InverseRosenblattEvaluation(self.copula)), u.clip(-MAX_SCORE, MAX_SCORE), 0.0)
        return ndtri(uniform.clip(1e-16, 1 - 1e-16))

    def independent(self, scores: Array) -> Array:
        return _applied(ot.Function(ot.RosenblattEvaluation(self.copula)), ndtr(scores), 0.5).clip(-8, 8)

    def marginal(self, variables: Sequence[int]) -> Copula:
        return UsersCopula(self.copula.getMarginal(list(variables)))


@dataclass(frozen=True, eq=False)
class UsersCopula(_ByRosenblatt):
    """No file can hold it, so a loaded study asks for its distribution again."""

    copula: ot.Distribution


@dataclass(frozen=True, eq=False)
class NamedCopula(_ByRosenblatt):
    family: str
    parameters: Array

    def __post_init__(self) -> None:
        if self.family not in _FAMILIES:
            raise ValueError(f"there is no copula {self.family!r}: give one of {listed(_FAMILIES)}")

    @cached_property
    def copula(self) -> ot.Distribution:
        return ot.Distribution(getattr(ot, f"{self.family}Copula")(*self.parameters))


def _copula_of(distribution: ot.Distribution) -> Copula:
    if distribution.hasIndependentCopula() or (dimension := distribution.getDimension()) == 1:
        return GaussianCopula(np.eye(distribution.getDimension()))
    given = UsersCopula(distribution.getCopula())
    # Any refusal comes before the first run. A singular copula's transform may give numbers, and have no inverse.
    if np.median(np.abs(given.independent(given.scores(u := probes(dimension))) - u).max(axis=1)) > 0.01:
        raise UnusableCopula(_NO_TRANSFORM)
    if (family := type(given.copula.getImplementation()).__name__.removesuffix("Copula")) in _FAMILIES:
        return NamedCopula(family, np.array(given.copula.getParameter()))
    # However it was put together, a Gaussian copula is linear in the normal scores.
    linear = GaussianCopula(np.tril(given.scores(np.eye(dimension)).T))
    return linear if np.allclose(linear.scores(u), given.scores(u), atol=1e-6) else given


def _quantile_table(marginal: ot.Distribution) -> Array:
    """The upper half comes from the survival function, which keeps its precision in the tail."""
    lower = np.ravel(marginal.computeQuantile(ndtr(SCORES[SCORES <= 0]).tolist()))
    upper = np.ravel(marginal.computeQuantile(ndtr(-SCORES[SCORES > 0]).tolist(), True))
    return np.maximum.accumulate(np.append(lower, upper))


def is_constant(marginal: ot.Distribution) -> bool:
    return bool(marginal.isDiscrete() and marginal.getSupport().getSize() == 1)


def _steps_of(marginal: ot.Distribution, place: int) -> Steps:
    """A law that is only partly discrete is taken at the scores of a table."""
    if not marginal.isDiscrete():
        return Steps(place, _quantile_table(marginal), (SCORES[1:] + SCORES[:-1]) / 2)
    order = np.argsort(values := np.ravel(marginal.getSupport()))
    weights = np.array(marginal.getProbabilities())[order]
    below, above = np.cumsum(weights)[:-1], np.cumsum(weights[::-1])[-2::-1]
    edges = np.where(below < above, ndtri(below.clip(0, 1)), -ndtri(above.clip(0, 1)))
    return Steps(place, values[order], edges.clip(-MAX_SCORE, MAX_SCORE))


def law_of(distribution: ot.Distribution, names: Names) -> Law | None:
    """Return None if every input is constant, or if a discrete one is joined to the others by no explicit copula."""
    marginals = [distribution.getMarginal(place) for place in range(len(names))]
    steps = {
        place: _steps_of(marginal, place) for place, marginal in enumerate(marginals) if not marginal.isContinuous()
    }
    is_joint = type(ot.Distribution(distribution).getImplementation()).__name__ == "JointDistribution"
    tables = [
        steps[place].at(SCORES) if place in steps else _quantile_table(law) for place, law in enumerate(marginals)
    ]
    random = np.flatnonzero(np.ptp(tables, axis=1)).tolist()
    if not random or (steps and not is_joint and len(names) > 1):
        return None
    copula = _copula_of(distribution if len(random) == len(names) else distribution.getMarginal(random))
    return Law(names, np.array(tables), copula, tuple(steps[place] for place in random if place in steps))


def names_in(distribution: Any) -> Names:
    if not hasattr(distribution, "computePDF"):
        raise ValueError(f"distribution must be an ot.Distribution; got a {type(distribution).__name__}")
    names = tuple(distribution.getDescription())
    return Table(np.empty((0, distribution.getDimension())), names, "the distribution").names_or("X")
