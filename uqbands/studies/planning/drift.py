"""Whether added runs come from the simulator that a band was calibrated on."""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.special import bdtr

from uqbands.conformal.predictor import Predictor
from uqbands.conformal.ranking.promise import Promise
from uqbands.data.design import Design
from uqbands.data.repeats import group_equal_rows, rounding_steps
from uqbands.data.run_log import RunLog
from uqbands.data.runs import Outcome, RunTable
from uqbands.front_end import option
from uqbands.means.gp.process import GaussianProcess
from uqbands.numerics.arrays import Array, Mask, evenly_spaced
from uqbands.numerics.outliers import MANY_RANGES
from uqbands.numerics.scaling import InputScaling
from uqbands.protocols import Runs

_FALSE_ALARM_RATE = 0.005
_EARLIER_RUNS, _MAX_TESTED = 30, 1000
_LEVEL = 0.9
# The null hypothesis: the shares of runs that lie inside the band, and within the outputs' whole range of it. They are
# low, since runs are proposed where the model is weakest.
_MIN_COVERAGES = np.array([0.6, 0.8])


def check_inputs(design: Design, log: RunLog, x: Array) -> None:
    """Refuse runs so far from all that the study knows that they would set its scales alone."""
    names, population = design.input_names, design.provenance.population
    known = log.x if population is None else np.vstack([log.x, population])
    low, high = known.min(axis=0), known.max(axis=0)
    far = (np.maximum(low - x, x - high) > MANY_RANGES * (high - low)) & (high > low)
    if far.any():
        run, place = np.argwhere(far)[0]
        raise ValueError(
            f"an added run has {names[place]} = {x[run, place]:.6g}, where the study has {low[place]:.6g} to "
            f"{high[place]:.6g}, so no run of this batch was added. Check the order and the units of the columns, or "
            f"insist with {option('force=True')}"
        )


def _stand_apart(design: Design, x: Array) -> Mask:
    """Runs that lie nearer to each other than to any old run share one error of the model, and so count once."""
    features = design.encoding.for_fitting(np.vstack([design.x, x]))
    old, new = np.split(InputScaling.standard(features)(features), [len(design.x)])
    to_earlier = np.where(np.tri(len(new), k=-1), cdist(new, new), np.inf).min(axis=1)
    return np.asarray(KDTree(old).query(new)[0] < to_earlier)


def covered_runs(predictor: Predictor, added: RunTable) -> Mask:
    """Return (runs that stand apart, blocks, 2): whether each is inside the 90% band, and whether it is near it."""
    runs, design = added.having(Outcome.USED), predictor.design
    if not len(runs):
        return np.empty((0, len(predictor.band.blocks), 2), bool)
    runs, rounding = runs[few := evenly_spaced(len(runs), _MAX_TESTED)], rounding_steps(runs.y)
    count = min(stratum.runs.group_count for stratum in predictor.strata)
    is_field = design.response.mesh is not None
    plain = Predictor(predictor.band, Promise(min(_LEVEL, count / (count + 1.01)), simultaneous=is_field))
    lower, upper = plain.bounds(runs.x, errors=runs.errors)
    misses = np.maximum(lower - runs.y, runs.y - upper) - np.minimum(rounding[few], 1e-3 * np.abs(runs.y))
    spans = np.hstack([block.ranges(block.y).ravel() for block in predictor.band.blocks])
    covered = np.stack([misses <= 0, misses <= spans], axis=-1)[_stand_apart(design, runs.x)]
    return covered.all(axis=1, keepdims=True) if is_field else covered


def is_one_function(design: Design, added: RunTable, block: int) -> bool:
    """Tell whether a process gains under a unit of log evidence for each added run, by being told which those are."""
    runs = design.runs + added.having(Outcome.USED)
    x, is_added = design.encoding.for_fitting(runs.x), np.arange(len(runs)) >= len(design.x)
    y = np.atleast_2d(runs.y.T[design.response.blocks[block]]).mean(axis=0)
    joint, apart = (
        GaussianProcess().regress(Runs(inputs, y, group_equal_rows(inputs)), 0).training
        for inputs in (x, np.column_stack([x, is_added]))
    )
    return joint is not None and apart is not None and bool(joint.loss - apart.loss < is_added.sum())


def changed_output(earlier: Mask, batch: Mask, is_explained: Callable[[int], bool]) -> tuple[int, int, int] | None:
    """Test a batch, alone and with earlier runs. Return an output that fails, its runs inside, and their number.

    Proposals aim at the same weak places, and so can miss together. An output whose runs only miss the band, some of
    them, does not fail if it `is_explained`.
    """
    if not len(batch):
        return None
    hits = np.cumsum(np.vstack([earlier[-_EARLIER_RUNS:], batch])[::-1], axis=0)[len(batch) - 1 :]
    counts = len(batch) + np.arange(len(hits))
    p_values = bdtr(hits, counts[:, None, None], _MIN_COVERAGES) * hits.shape[1]  # (spans, outputs, 2)
    for output in np.flatnonzero(p_values.min(axis=(0, 2)) < _FALSE_ALARM_RATE).tolist():
        span = p_values[:, output].min(axis=1).argmin()
        is_gross = p_values[:, output, 1].min() < _FALSE_ALARM_RATE or not hits[span, output, 0]
        if is_gross or not is_explained(output):
            return output, int(hits[span, output, 0]), int(counts[span])
    return None
