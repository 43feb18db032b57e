"""Whether added runs come from the simulator that a band was calibrated on."""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.special import bdtr

from uqbands.conformal.predictor import Predictor
from uqbands.data.design import Design
from uqbands.data.repeats import rounding_steps
from uqbands.data.runs import Outcome, RunTable
from uqbands.numerics.arrays import Array, Mask, evenly_spaced

from .proposals import spaced

_FALSE_ALARM_RATE = 0.005
_EARLIER_RUNS, _MAX_TESTED = 30, 1000
_LEVEL = 0.9
# The null hypothesis: the shares of runs that lie inside the band, and within the outputs' whole range of it. They are
# low, since runs are proposed where the model is weakest.
_MIN_COVERAGES = np.array([0.6, 0.8])
# Proposals aim at the same weak places, and so miss together: their coverage follows this beta law.
_PROPOSED_COVERAGE = (4, 1)


def _stand_apart(design: Design, x: Array) -> Mask:
    """Runs that lie nearer to each other than to any old run share one error of the model, and so count once."""
    old, new = np.split(spaced(design, np.vstack([design.x, x])), [len(design.x)])
    to_earlier = np.where(np.tri(len(new), k=-1), cdist(new, new), np.inf).min(axis=1)
    return np.asarray(KDTree(old).query(new)[0] < to_earlier)


def covered_runs(predictor: Predictor, added: RunTable) -> Mask:
    """Return (runs that stand apart, outputs, 2): whether each is inside the 90% band, and whether it is near it."""
    runs, design = added.having(Outcome.USED), predictor.design
    if not len(runs):
        return np.empty((*runs.y.shape, 2), bool)
    runs, rounding = runs[few := evenly_spaced(len(runs), _MAX_TESTED)], rounding_steps(runs.y)
    count = min(stratum.runs.group_count for stratum in predictor.strata)
    plain = Predictor(predictor.band, type(predictor.promise)(min(_LEVEL, count / (count + 1.01))))
    lower, upper = plain.bounds(runs.x, errors=runs.errors)
    misses = np.maximum(lower - runs.y, runs.y - upper) - np.minimum(rounding[few], 1e-3 * np.abs(runs.y))
    return np.stack([misses <= 0, misses <= np.ptp(design.y, axis=0)], axis=-1)[_stand_apart(design, runs.x)]


def changed_output(earlier: Mask, batch: Mask, proposed: bool) -> tuple[int, int, int] | None:
    """Test a batch, alone and with earlier runs. Return an output that fails, its runs inside, and their number."""
    if not len(batch):
        return None
    hits = np.cumsum(np.vstack([earlier[-_EARLIER_RUNS:], batch])[::-1], axis=0)[len(batch) - 1 :]
    counts = len(batch) + np.arange(len(hits))
    p_values = bdtr(hits, counts[:, None, None], _MIN_COVERAGES)
    if p_values.min() * hits.shape[1] >= _FALSE_ALARM_RATE:  # most batches end here, before a slow import
        return None
    if proposed:
        from scipy.stats import betabinom

        inside = hits[..., 0]
        together = betabinom.cdf(inside, counts[:, None], *_PROPOSED_COVERAGE)
        p_values[..., 0] = np.where(inside > 0, np.maximum(together, p_values[..., 0]), p_values[..., 0])
    p_values = p_values.min(axis=-1) * hits.shape[1]
    span, output = np.unravel_index(p_values.argmin(), p_values.shape)
    return (int(output), int(hits[span, output, 0]), int(counts[span])) if p_values.min() < _FALSE_ALARM_RATE else None
