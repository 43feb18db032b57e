"""Whether added runs come from the simulator that a band was calibrated on."""

import numpy as np
from scipy.special import bdtr

from uqbands.conformal.predictor import Predictor
from uqbands.data.runs import Outcome, RunTable
from uqbands.numerics.arrays import Mask

_PLAINLY = 0.005  # with none inside, nine runs are refused
_REMEMBERED = 30
_LEVEL = 0.9
_LEAST_COVERAGE = 0.45  # runs are proposed where the model is weakest, so they are covered less than random ones


def covered_runs(predictor: Predictor, added: RunTable) -> Mask:
    """Return (runs, outputs): whether each of those that lie in the band's domain is inside its 90% band."""
    runs = added.having(Outcome.USED)
    runs = runs[~predictor.outside(runs.x)] if len(runs) else runs
    if not len(runs):
        return np.empty(runs.y.shape, bool)
    count = min(own.runs.group_count for own in predictor.strata)
    plain = Predictor(predictor.band, type(predictor.promise)(min(_LEVEL, count / (count + 1.01))))
    lower, upper = plain.bounds(runs.points)
    return (lower <= runs.y) & (runs.y <= upper)


def changed_output(earlier: Mask, batch: Mask) -> tuple[int, int, int] | None:
    """Test a batch, alone and with earlier runs. Return an output that fails, its runs inside, and their number."""
    if not len(batch):
        return None
    hits = np.cumsum(np.vstack([earlier[-_REMEMBERED:], batch])[::-1], axis=0)[len(batch) - 1 :]
    counts = len(batch) + np.arange(len(hits))
    chances = bdtr(hits, counts[:, None], _LEAST_COVERAGE) * hits.shape[1]
    span, output = np.unravel_index(chances.argmin(), chances.shape)
    return (int(output), int(hits[span, output]), int(counts[span])) if chances.min() < _PLAINLY else None
