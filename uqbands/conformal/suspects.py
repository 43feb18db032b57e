"""The runs that look bad. They still calibrate: only the user may drop a run."""

import numpy as np

from uqbands.data.repeats import spans
from uqbands.data.runs import Outcome
from uqbands.data.table import listed
from uqbands.numerics.arrays import Indices, Mask
from uqbands.numerics.outliers import is_material, isolated, placeholders, standing_out

from .band import Band

_FEWEST_JUDGED = 9
_MOST_NAMED = 3


class SuspectRunsWarning(UserWarning):
    """Some runs look unconverged, or hold a placeholder such as −9999."""


def _by_held_out_error(band: Band, output: int) -> Mask:
    """Judge the calibration runs by the models that never saw them."""
    runs, scores = band.plan.calibrating, band.outputs[output].scores
    if len(runs) < _FEWEST_JUDGED or not standing_out(np.maximum(scores.max(axis=0), 0)).any():
        return np.zeros(len(runs), bool)  # the quick and usual answer
    y, (mean, intervals) = band.design.y[runs, output], band.held_out[output]
    errors = (y - mean) / np.where(
        y > mean, intervals.high + intervals.above - mean, mean - intervals.low + intervals.below
    )
    found, telling = np.zeros(len(runs), bool), np.isfinite(errors) & (y != mean)
    if np.count_nonzero(telling) >= _FEWEST_JUDGED:
        z, groups = band.design.x[runs[telling]] / spans(band.design.x), band.design.groups[runs[telling]]
        found[telling] = isolated(standing_out(np.abs(errors[telling])), z, errors[telling], mean[telling], groups)
    return found & is_material(y, mean)


def suspect_rows(band: Band, output: int) -> Indices:
    """Return the user's row numbers, those of a suspect's duplicates included."""
    design, resisted = band.design, band.outputs[output].resisted
    y = design.y[:, output]
    marked = placeholders(y) & (y != design.limits[:, [output]]).all(axis=0)
    if resisted is not None:
        marked[resisted] = True
    if resisted is None or band.plan.calibration.holds_runs_out:
        with np.errstate(divide="ignore", invalid="ignore"):
            marked[band.plan.calibrating] |= _by_held_out_error(band, output)
    copies, runs = design.table.having(Outcome.DUPLICATE), design.runs[marked]
    is_copy = np.isin(copies.groups, runs.groups) & np.isin(copies.y[:, output], runs.y[:, output])
    return np.union1d(runs.rows, copies.rows[is_copy])


def suspect_lines(band: Band) -> list[str]:
    found = {
        name: rows for place, name in enumerate(band.design.output_names) if len(rows := suspect_rows(band, place))
    }
    if not found:
        return []
    places = listed(
        (f"{name} in row{'s' * (len(rows) > 1)} {listed(rows)}" for name, rows in found.items()), _MOST_NAMED
    )
    return [
        f"Some runs look bad, being placeholders or far from what the others predict: {places}. Check them. They still "
        "calibrate the band, and can widen it: rerun those that failed, or make their outputs NaN and drop them."
    ]
