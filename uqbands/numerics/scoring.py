"""The interval score, by which every band is judged."""

import numpy as np

from .arrays import Array


def miss_penalties(y: Array, lower: Array, upper: Array, level: float) -> Array:
    """Return what each run adds to the interval score, beside the band's width."""
    return 2 / (1 - level) * (np.maximum(lower - y, 0) + np.maximum(y - upper, 0))


def scaled_interval_scores(errors: Array, below: Array, above: Array, level: float) -> Array:
    """Return the score of the band `[−t·below, t·above]` whose t covers the level. Runs lie along the last axis."""
    needed = np.sort(np.maximum(-errors / below, errors / above))
    rank, share = divmod(level * (len(errors) - 1), 1)
    t = (1 - share) * needed[..., int(rank), None] + share * needed[..., min(int(rank) + 1, len(errors) - 1), None]
    return (t * (below + above) + miss_penalties(errors, -t * below, t * above, level)).sum(axis=-1) / len(errors)
