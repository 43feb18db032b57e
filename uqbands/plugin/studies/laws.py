"""From an OpenTURNS distribution to a `Law`, which a file can hold without any code."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import openturns as ot
from scipy.special import ndtr, ndtri

from uqbands.data.table import Names, Table, listed
from uqbands.numerics.arrays import Array
from uqbands.studies.rare.law import FARTHEST, SCORES, Copula, GaussianCopula, Law, MixedLaw

COPULA_FAMILIES = (
    "AliMikhailHaq",
    "Clayton",
    "FarlieGumbelMorgenstern",
    "Frank",
    "Galambos",
    "Gumbel",
    "Joe",
    "Plackett",
)
_MOST_RETREATS = 8  # from the farthest point to five deviations
_NO_TRANSFORM = "OpenTURNS cannot compute this copula's Rosenblatt transform, which the sampler needs"


class UnusableCopula(ValueError):
    """It gives no map from independent normal variables."""


def probes(dimension: int) -> Array:
    return np.random.default_rng(0).normal(size=(20, dimension))


def _applied(transform: ot.Function, points: Array, centre: float, retreats: int = 0) -> Array:
    """OpenTURNS' root finder can fail past 5.5 deviations. Such a point, and no other, is drawn in until it works."""
    try:
        values = np.array(transform(np.ascontiguousarray(points))) if len(points) else points
        if not np.isnan(values).any():
            return values
    except RuntimeError:
        pass
    if len(points) > 1:
        return np.vstack([_applied(transform, half, centre) for half in np.array_split(points, 2)])
    if retreats == _MOST_RETREATS:
        raise UnusableCopula(_NO_TRANSFORM)
    return _applied(transform, centre + 0.95 * (points - centre), centre, retreats + 1)


class _ByRosenblatt:
    copula: ot.Distribution

    def scores(self, u: Array) -> Array:
        uniform = _applied(ot.Function(ot.InverseRosenblattEvaluation(self.copula)), u.clip(-FARTHEST, FARTHEST), 0.0)
        return ndtri(uniform.clip(1e-16, 1 - 1e-16))

    def independent(self, scores: Array) -> Array:
        return _applied(ot.Function(ot.RosenblattEvaluation(self.copula)), ndtr(scores), 0.5).clip(-8, 8)


@dataclass(frozen=True, eq=False)
class UsersCopula(_ByRosenblatt):
    """No file can hold it, so a loaded study asks for its distribution again."""

    copula: ot.Distribution


@dataclass(frozen=True, eq=False)
class NamedCopula(_ByRosenblatt):
    family: str
    parameters: Array

    def __post_init__(self) -> None:
        if self.family not in COPULA_FAMILIES:
            raise ValueError(f"there is no copula {self.family!r}: give one of {listed(COPULA_FAMILIES)}")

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
    if (family := given.copula.getImplementation().getClassName().removesuffix("Copula")) in COPULA_FAMILIES:
        return NamedCopula(family, np.array(given.copula.getParameter()))
    # However it was put together, a Gaussian copula is linear in the normal scores.
    linear = GaussianCopula(np.tril(given.scores(np.eye(dimension)).T))
    return (
        linear if np.allclose(linear.scores(probes(dimension)), given.scores(probes(dimension)), atol=1e-6) else given
    )


def quantile_table(marginal: ot.Distribution) -> Array:
    """The upper half comes from the complementary law, which keeps its digits."""
    lower = np.ravel(marginal.computeQuantile(ndtr(SCORES[SCORES <= 0]).tolist()))
    upper = np.ravel(marginal.computeQuantile(ndtr(-SCORES[SCORES > 0]).tolist(), True))
    return np.maximum.accumulate(np.append(lower, upper))


def law_of(distribution: ot.Distribution, names: Names) -> Law | None:
    """Return None if no input is continuous, or if one that is not depends on the others in no stated way."""
    marginals = [distribution.getMarginal(place) for place in range(len(names))]
    discrete = np.array([not marginal.isContinuous() for marginal in marginals])
    is_joint = ot.Distribution(distribution).getImplementation().getClassName() == "JointDistribution"
    if discrete.all() or (discrete.any() and not is_joint):
        return None
    parts = names, np.array([quantile_table(marginal) for marginal in marginals]), _copula_of(distribution)
    return MixedLaw(*parts, discrete) if discrete.any() else Law(*parts)


def names_in(distribution: Any) -> Names:
    if not hasattr(distribution, "computePDF"):
        raise ValueError(f"distribution must be an ot.Distribution; got a {type(distribution).__name__}")
    return Table(
        np.empty((0, distribution.getDimension())), tuple(distribution.getDescription()), "the distribution"
    ).names_or("X")
