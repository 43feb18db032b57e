"""Whatever gives the inputs' laws, in the words of a report."""

from typing import Any

import openturns as ot

from uqbands.data.table import Names
from uqbands.plugin.samples import input_law

from .file import INDEPENDENT, Laws

_MAX_LENGTH = 300


def _shortened(law: ot.Distribution) -> str:
    text = " ".join(str(law).split())
    return text if len(text) <= _MAX_LENGTH else f"{text[:_MAX_LENGTH]}…"


def laws_in_words(population: Any, names: Names) -> tuple[Names, str]:
    """Return each input's law, and a sentence on their dependence."""
    if isinstance(population, Laws):
        return tuple(given.words() for given in population.of(names)), population.dependence(names)
    if not hasattr(population, "computePDF"):
        return (), f"The inputs' law is that of a list of {len(population):,} candidates."
    law = input_law(population, names, "distribution")
    if type(law.getImplementation()).__name__ != "JointDistribution" and not law.hasIndependentCopula():
        return (), f"The inputs' joint law is {_shortened(law)}."
    marginals = tuple(_shortened(law.getMarginal(place)) for place in range(len(names)))
    return marginals, INDEPENDENT if law.hasIndependentCopula() else f"Their copula is {_shortened(law.getCopula())}."


def units_under(population: Any, names: Names, units: Names) -> Names:
    """Return these units, of the inputs and then of the outputs, with any that a file of laws states."""
    if not isinstance(population, Laws):
        return units
    for name, given, unit in zip(names, population.of(names), units, strict=False):
        if unit and given.unit and unit != given.unit:
            raise ValueError(f"{population.path} has {name!r} in {given.unit}, but the runs have it in {unit}")
    return *(given.unit or unit for given, unit in zip(population.of(names), units, strict=False)), *units[len(names) :]
