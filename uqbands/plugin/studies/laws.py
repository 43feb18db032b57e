"""From an OpenTURNS distribution to a `Law`, which a file can hold without any code."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import openturns as ot
from scipy.special import ndtr, ndtri

from uqbands.data.table import Names, Table, listed
from uqbands.numerics.arrays import Array
from uqbands.studies.rare.law import SCORES, Copula, GaussianCopula, Law, MixedLaw

COPULA_FAMILIES = ("AliMikhailHaq", "Clayton", "FarlieGumbelMorgenstern", "Frank", "Gumbel", "Joe", "Plackett")


def probes(dimension: int) -> Array:
    return np.random.default_rng(0).normal(size=(20, dimension))


class _ByRosenblatt:
    copula: ot.Distribution

    def scores(self, u: Array) -> Array:
        uniform = ot.Function(ot.InverseRosenblattEvaluation(self.copula))(u.clip(-7.5, 7.5)) if len(u) else u
        return ndtri(np.array(uniform).clip(1e-16, 1 - 1e-16))

    def independent(self, scores: Array) -> Array:
        return np.array(ot.Function(ot.RosenblattEvaluation(self.copula))(np.ascontiguousarray(ndtr(scores)))).clip(
            -8, 8
        )


@dataclass(frozen=True, eq=False)
class UsersCopula(_ByRosenblatt):
    """No file can hold it, so a loaded study asks for its distribution again."""

    copula: ot.Distribution


@dataclass(frozen=True, eq=False)
class NamedCopula(_ByRosenblatt):
    family: str
    parameter: float

    def __post_init__(self) -> None:
        if self.family not in COPULA_FAMILIES:
            raise ValueError(f"there is no copula {self.family!r}: give one of {listed(COPULA_FAMILIES)}")

    @cached_property
    def copula(self) -> ot.Distribution:
        return ot.Distribution(getattr(ot, f"{self.family}Copula")(self.parameter))


def _copula_of(distribution: ot.Distribution) -> Copula:
    if distribution.hasIndependentCopula() or (dimension := distribution.getDimension()) == 1:
        return GaussianCopula(np.eye(distribution.getDimension()))
    given = UsersCopula(distribution.getCopula())
    if (family := given.copula.getImplementation().getClassName().removesuffix("Copula")) in COPULA_FAMILIES:
        return NamedCopula(family, given.copula.getParameter()[0])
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
