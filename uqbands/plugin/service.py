"""Service conditions: how much likelier each input is in service than in the design."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import openturns as ot

from uqbands.data.design import Design
from uqbands.data.table import Names, listed
from uqbands.means.user import PROBES
from uqbands.numerics.arrays import Array
from uqbands.studies.laws import follow_law

from .samples import LAW_POINTS, draw_points, input_law

_NEGLIGIBLE_MASS = 1e-9
_TABLES_OF_PROBABILITIES = ("FiniteDiscreteDistribution", "UserDefined", "Multinomial")
_NO_DENSITY = -1e100  # OpenTURNS' log-density is the lowest float outside the support


def _log_density(law: ot.Distribution, x: Array) -> Array:
    values = np.ravel(law.computeLogPDF(ot.Sample(np.ascontiguousarray(x)))) if len(x) else np.empty(0)
    return np.maximum(values, _NO_DENSITY)


@dataclass(frozen=True, eq=False)
class ServiceRatio:
    design_law: ot.Distribution
    service_law: ot.Distribution
    probes: Array

    @classmethod
    def of(cls, design: Design, design_distribution: Any, service_distribution: Any) -> Self | None:
        if design_distribution is None and service_distribution is None:
            return None
        if design_distribution is None or service_distribution is None:
            raise ValueError("service conditions need both design_distribution= and service_distribution=")
        drawn = input_law(design_distribution, design.input_names, "design_distribution")
        served = input_law(service_distribution, design.input_names, "service_distribution")
        if design.inactive:
            raise ValueError("service conditions need a density at every run, and some runs leave an input empty")
        _check_densities(drawn, served, design.input_names)
        runs = design.x[design.set_aside if design.has_runs_set_aside else ~design.adaptive]
        if strays := np.count_nonzero(_log_density(drawn, runs) == _NO_DENSITY):
            raise ValueError(f"{strays} run(s) lie outside design_distribution, so they were not drawn from it")
        _check_support(drawn, served, design.input_names)
        return cls(drawn, served, runs[:PROBES])

    def __call__(self, x: Array) -> Array:
        drawn, served = _log_density(self.design_law, x), _log_density(self.service_law, x)
        return np.where(drawn == _NO_DENSITY, np.inf, np.exp(np.minimum(served - drawn, 600)))

    def could_have_drawn(self, x: Array, in_service: bool = False) -> bool:
        return follow_law(x, draw_points(self.service_law if in_service else self.design_law, LAW_POINTS, 0))


def _kind(marginal: ot.Distribution) -> str:
    return "continuous" if marginal.isContinuous() else "discrete" if marginal.isDiscrete() else "partly discrete"


def _check_densities(drawn: ot.Distribution, served: ot.Distribution, names: Names) -> None:
    """Refuse the laws for which the ratio of OpenTURNS' `computePDF` is not that of their probabilities."""
    for place, name in enumerate(names):
        one, other = drawn.getMarginal(place), served.getMarginal(place)
        if _kind(one) != _kind(other):
            raise ValueError(
                f"design_distribution and service_distribution must both be continuous, or both discrete, in each "
                f"input: {name!r} is {_kind(one)} in the first and {_kind(other)} in the second"
            )
        if _kind(one) == "partly discrete" and repr(one) != repr(other):
            raise ValueError(f"{name!r} is partly discrete, so it has no density: it needs the same law in both")
    for argument, law in {"design_distribution": drawn, "service_distribution": served}.items():
        discrete = [name for place, name in enumerate(names) if not law.getMarginal(place).isContinuous()]
        is_table = type(law.getImplementation()).__name__ in _TABLES_OF_PROBABILITIES
        if discrete and len(names) > 1 and not (is_table or law.hasIndependentCopula()):
            raise ValueError(
                f"{argument} joins the discrete {listed(discrete)} to other inputs by a dependent copula, and "
                "OpenTURNS gives no density for that: make the inputs independent, or calibrate on runs from service"
            )


def _check_support(drawn: ot.Distribution, served: ot.Distribution, names: Names) -> None:
    box = drawn.getRange()
    for place, name in enumerate(names):
        marginal, low, high = served.getMarginal(place), box.getLowerBound()[place], box.getUpperBound()[place]
        below = marginal.computeCDF(np.nextafter(low, -np.inf)) if box.getFiniteLowerBound()[place] else 0.0
        above = marginal.computeComplementaryCDF(high) if box.getFiniteUpperBound()[place] else 0.0
        if marginal.isContinuous() and below + above > _NEGLIGIBLE_MASS:
            raise ValueError(
                f"service_distribution leaves the design's support: {name!r} lies outside [{low:g}, {high:g}] with "
                f"probability {below + above:.2g}. Truncate it, or widen the design"
            )
    if share := np.mean(_log_density(drawn, draw_points(served, LAW_POINTS, 0)) == _NO_DENSITY):
        raise ValueError(f"service_distribution leaves the design's support with probability about {share:.2g}")
