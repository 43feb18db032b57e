"""The prior of the unknown inputs, and the match of a band under it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import openturns as ot

from uqbands.conformal.predictor import Predictor
from uqbands.data.categories import with_known_codes
from uqbands.data.columns import Column
from uqbands.data.design import Design
from uqbands.data.options import check_count, check_probability
from uqbands.data.provenance import Provenance
from uqbands.data.table import Names, Table, are_generated, check_same_order, index_of, listed, place_of
from uqbands.numerics.arrays import Array
from uqbands.numerics.parallel import one_blas_thread
from uqbands.plugin.laws.file import Laws
from uqbands.plugin.laws.transform import law_of, names_in
from uqbands.plugin.laws.wording import laws_in_words
from uqbands.plugin.samples import discrete_law, input_law
from uqbands.plugin.studies.population import is_law
from uqbands.studies.matching.calibration import Match
from uqbands.studies.matching.proof import matched
from uqbands.studies.rare.law import Law

from .measurements import conditions_of, measurements_of
from .readings import LABEL, Readings, readings_of

MAX_UNKNOWNS = 50


def _over_the_runs(column: Column, values: Array) -> ot.Distribution:
    """Random runs stop short of their range's ends, by about one gap between them. The sign is kept."""
    distinct = np.unique(values)
    if column.is_category or column.is_count or len(distinct) == 1:
        return discrete_law(distinct, np.ones(len(distinct)))
    gap = np.ptp(distinct) / max(len(distinct) - 1, 5) * (column.levels is None)
    low, high = distinct[[0, -1]]
    return ot.Uniform(
        max(low - gap, low / 2 if low >= 0 else -np.inf), min(high + gap, high / 2 if high <= 0 else np.inf)
    )


def random_law(joint: ot.Distribution, names: Names) -> Law:
    if (law := law_of(joint, names)) is None:
        raise ValueError("the prior needs a random input, and any discrete ones in an ot.JointDistribution")
    return law


def prior_of(given: Any, inputs: Sequence[Column], is_unknown: Any) -> tuple[Law, Provenance]:
    """A law of all the inputs will do: those that are known are left out."""
    every, unknown = tuple(column.name for column in inputs), np.flatnonzero(is_unknown).tolist()
    columns, names = [inputs[place] for place in unknown], tuple(every[place] for place in unknown)
    if not unknown:
        raise ValueError("every input is among the conditions, so nothing is left to find")
    theirs = (
        () if isinstance(given, Laws) or are_generated(every) or are_generated(names_in(given)) else names_in(given)
    )
    if foreign := [name for name in theirs if place_of(name, every) is None]:
        raise ValueError(f"the prior names {listed(map(repr, foreign))}, but the inputs are {listed(every, 30)}")
    if isinstance(given, Laws):
        joint = given.distribution_over(columns)
    elif given.getDimension() == len(every):
        joint = given = input_law(given, every, "the prior").getMarginal(unknown)
    else:
        if given.getDimension() != len(names) or any(place_of(name, names) is None for name in theirs):
            raise ValueError(
                f"the prior is for {listed(names_in(given), 30)}, but the unknown inputs are {listed(names, 30)}: "
                "each input needs a law in the prior, or a value among the conditions"
            )
        joint = input_law(given, names, "the prior")
    law = random_law(joint, names)
    check_count("the number of unknown inputs", law.dimension, 1, MAX_UNKNOWNS)
    with_known_codes(Table(law.quantiles.T[::100], names, "the prior"), columns)
    return law, Provenance(*laws_in_words(given, names))


def _known_places(prior: Any, names: Names) -> list[int]:
    """Return where conditions go that have no name: to the inputs that the prior does not name, or else last."""
    if prior is None:
        return []
    theirs = prior.names if isinstance(prior, Laws) else names_in(prior)
    unnamed = [place for place, name in enumerate(names) if place_of(name, theirs) is None]
    return unnamed if len(unnamed) < len(names) and not are_generated(theirs) else list(range(len(theirs), len(names)))


def given_once(readings: Readings, conditions: Any) -> Any:
    if readings.conditions is not None and conditions is not None:
        named = listed(readings.conditions.names_or("X"))
        raise ValueError(f"the measurements hold conditions already ({named}): give them all in one place")
    check_same_order(readings.values, index_of(conditions), "the conditions")
    return readings.conditions if conditions is None else conditions


def units_of(prior: Any, readings: Readings, names: Names, known: Names) -> Names:
    """Return those of the inputs and outputs that have these `names`: as `known`, or as the laws or the table state."""
    units = list(known)
    stated = (
        [(name, law.unit, str(prior.path)) for name, law in prior.inputs.items()] if isinstance(prior, Laws) else []
    )
    for table in filter(None, (readings.values, readings.conditions)):
        stated += [(name, unit, LABEL) for name, unit in zip(table.names or (), table.units, strict=False)]
    for name, unit, source in stated:
        if unit and (place := place_of(name, names)) is not None:
            if units[place] not in ("", unit):
                raise ValueError(f"{source} has {name!r} in {unit}, but it is in {units[place]} elsewhere: convert it")
            units[place] = unit
    return tuple(units)


def _uniform(design: Design) -> ot.Distribution:
    joint = ot.JointDistribution(list(map(_over_the_runs, design.inputs, design.x.T, strict=True)))
    joint.setDescription(list(design.input_names))
    return joint


@one_blas_thread()
def match_of(
    predictor: Predictor,
    prior: Any,
    measured: Any,
    errors: Any,
    conditions: Any,
    level: float,
    tolerance: Any,
    seed: int,
) -> tuple[Match, Provenance, Names]:
    """Also return the prior in words, and the units of the inputs and the outputs."""
    check_probability("level", level)
    check_count("seed", seed, 0, 2**32 - 1)
    if prior is not None and not is_law(prior):
        raise ValueError(f"the prior must be an ot.Distribution, Laws or None; got a {type(prior).__name__}")
    design, names = predictor.design, predictor.design.input_names
    readings = readings_of(measured, names, design.response)
    known = conditions_of(given_once(readings, conditions), design.inputs, _known_places(prior, names))
    measurements = measurements_of(readings, known, design.response, errors, tolerance)
    law, provenance = prior_of(
        _uniform(design) if prior is None else prior, design.inputs, measurements.probes.is_unknown
    )
    units = units_of(prior, readings, (*names, *design.output_names), design.units)
    return matched(predictor, law, measurements, level, seed), provenance, units
