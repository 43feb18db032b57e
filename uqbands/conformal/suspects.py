"""The runs that look bad. They still calibrate: only the user may drop a run."""

import numpy as np

from uqbands.data.repeats import spans
from uqbands.data.runs import Outcome
from uqbands.data.table import listed
from uqbands.numerics.arrays import Indices, Mask
from uqbands.numerics.outliers import is_material, isolated, standing_out

from .band import Band

_FEWEST_JUDGED = 9
_MOST_NAMED = 3


class SuspectRunsWarning(UserWarning):
    """Some runs look unconverged, or hold a value such as −9999 that may only mark a crash."""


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
    # An outlier that the mean does not follow, by a distance that matters, is named whoever discounted it.
    outliers, means, marked = band.outputs[output].outliers.runs, y.copy(), np.zeros(len(y), bool)
    means[outliers] -= band.outlier_residuals[output]
    marked[outliers] = np.abs(y - means)[outliers] > np.ptp(np.delete(y, outliers)) if len(outliers) < len(y) else False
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
    lines = list(band.design.crash_codes.remarks(band.design.y, band.design.output_names))
    if not found:
        return lines
    places = listed(
        (f"{name} in row{'s' * (len(rows) > 1)} {listed(rows)}" for name, rows in found.items()), _MOST_NAMED
    )
    return [*lines, f"Some runs look bad, being far from what the others predict: {places}. {treatment(band)}"]


def treatment(band: Band) -> str:
    if band.legacy:
        return "This band was saved by an earlier release, and may not hold them: fit it again."
    return (
        "The mean may discount them, but the band is widened around them, and they count in every probability. Check "
        "them: add runs nearby if they are real, and else run them again, or make their outputs NaN and drop them."
    )
