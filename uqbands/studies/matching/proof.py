"""Whether a band's runs can stand for the truth, and so what is proven of a match."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from uqbands.conformal.guarantee import why_unproven
from uqbands.conformal.predictor import Predictor
from uqbands.conformal.ranking.promise import Promise
from uqbands.conformal.ranking.ranks import cv_plus_worst_case
from uqbands.data.design import Design
from uqbands.data.runs import Role
from uqbands.data.table import digits_for
from uqbands.numerics.arrays import Array, Indices, Mask
from uqbands.studies.laws import Agreement, agreement
from uqbands.studies.rare.law import Law

from .calibration import Match, Setting, calibration_runs
from .measurements import Measurements

_PRIOR_POINTS = 20_000
_MAX_OUTSIDE = 0.05  # of the prior, beyond the design's domain in one input
_FALSE_ALARM_RATE = 0.01  # an alarm costs only the proof, so the test may be keen
_ROUNDING = 1e-3  # of the runs' range


def _drawn_runs(design: Design) -> Array:
    """Crashes thin the runs, so they count too."""
    table = design.table
    is_drawn = table.roles >= Role.GIVEN if design.has_runs_set_aside else table.roles == Role.FREE
    return table[is_drawn | design.is_pooled].input_readings()[0]


def _agreement_with(law: Law, sample: Array, runs: Array) -> Agreement:
    slack = _ROUNDING * np.ptp(runs, axis=0) + 1e-12 * np.abs(runs).max(axis=0)
    are_possible = (law.quantiles[:, 0] - slack <= runs) & (runs <= law.quantiles[:, -1] + slack)
    if not are_possible.all():
        return Agreement.NONE
    return agreement(runs[:, law.random], sample[:, law.random], rate=_FALSE_ALARM_RATE)


def _check_inside(design: Design, values: Array, places: Indices, what: str, most: float) -> None:
    low, high = (ends[places] for ends in design.domain.box)
    shares = ((values < low) | (values > high)).mean(axis=0)
    if len(shares) and shares.max() > most:
        runs, given = (
            design.x[:, place := places[shares.argmax()]],
            np.quantile(values[:, shares.argmax()], [0.01, 0.99], method="nearest"),
        )
        digits = digits_for(runs, 3)
        raise ValueError(
            f"{what} outside the design: {design.input_names[place]!r} goes from {given[0]:.{digits}g} to "
            f"{given[1]:.{digits}g} there, and from {runs.min():.{digits}g} to {runs.max():.{digits}g} in the runs. "
            "The surrogate knows nothing so far out: check the unit, keep to the runs' range, or add runs"
        )


def beyond_the_runs(design: Design, x: Array) -> Mask:
    """Mark the points with an input farther out than chance would leave the runs: by three gaps between them."""
    margins = 3 * np.ptp(design.x, axis=0) / design.group_count + 1e-12 * np.abs(design.x).max(axis=0)
    return ((x < design.x.min(axis=0) - margins) | (x > design.x.max(axis=0) + margins)).any(axis=1)


def matched(predictor: Predictor, law: Law, measurements: Measurements, level: float, seed: int) -> Match:
    """Check that the band can speak of this prior and these conditions, and set the match up."""
    band, design, probes, promise = predictor.band, predictor.design, measurements.probes, Promise(level)
    runs = calibration_runs(band, promise.fewest_runs())
    promise.require(sum(map(len, runs)), design.why_fewer())
    sample = law.physical(np.random.default_rng(0).normal(size=(_PRIOR_POINTS, law.dimension)))
    unknown, known = np.flatnonzero(probes.is_unknown), np.flatnonzero(~probes.is_unknown)
    found = _agreement_with(law, sample, _drawn_runs(design)[:, unknown])
    _check_inside(design, sample, unknown, "the prior lies", 1 if found == Agreement.FULL else _MAX_OUTSIDE)
    _check_inside(design, probes.conditions[:, known], known, "the conditions lie", 0)
    return Match(Setting(band, law, measurements, runs, found, seed), measurements.values, level)


def _reasons_for_no_proof(setting: Setting) -> Iterator[str]:
    measurements, design = setting.measurements, setting.band.design
    if setting.plausible is not None:
        yield (
            "A study chooses its later runs from these very measurements, so the truth is only roughly like them, and "
            "each risk is an estimate."
        )
    elif reason := why_unproven(Predictor(setting.band, Promise(0.5))):
        yield reason
    elif setting.agreement == Agreement.MARGINALS:
        yield (
            "The runs stand for the truth, since they spread over each input as the prior does, but together they do "
            "not pass for a random sample of it."
        )
    elif setting.agreement == Agreement.NONE:
        yield (
            "The runs do not pass for a random sample of this prior, so their errors were moved to points drawn from "
            "it. The surrogate may err more there than it seems to."
        )
    if measurements.probes.has_conditions:
        yield (
            "No run was made at all the conditions at once, so each run's error was spread over them as the "
            "surrogate expects."
        )
    if measurements.probes.shares.any():
        yield "Some measurements lie between the curve's nodes, where its error is only estimated from its curvature."
    if design.has_errors:
        yield "The runs are noisy, and none shows the noise-free value that is measured."
    if measurements.freedom:
        yield f"The measurements' errors were estimated from repeats, with {measurements.freedom} degrees of freedom."
    if measurements.is_tolerance_learned:
        yield (
            "The tolerance was learned from the same measurements. They cannot tell an error of the simulator from "
            "other inputs that would mimic it."
        )


class Proof(NamedTuple):
    worst_case: float  # the coverage that is proven
    obstacles: list[str]  # why none is


def proof_of(match: Match) -> Proof:
    runs = match.setting.runs
    if obstacles := list(_reasons_for_no_proof(match.setting)):
        return Proof(0.0, obstacles)
    return Proof(match.level if len(runs) == 1 else cv_plus_worst_case(match.level, np.array(list(map(len, runs)))), [])
