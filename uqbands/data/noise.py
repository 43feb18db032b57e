"""Whether a simulator is clearly noisy, from its runs alone."""

import numpy as np
from scipy.spatial import KDTree

from uqbands.numerics.arrays import Array, evenly_spaced

_MAX_RUNS, _MIN_PAIRS = 2000, 10
_MAX_PAIR_DISTANCE = 0.02  # of the inputs' ranges: farther apart, a rough output would pass for noise
_CRITICAL_Z = 3.0  # the standard errors by which the slope must lie under a half


def are_noisy(x: Array, y: Array) -> bool:
    """Test the outputs `y` of runs at distinct inputs `x`. In doubt, they are deterministic.

    Between neighbours, a deterministic output changes in proportion to their distance, and noise does not shrink.
    So the slope of one logarithm on the other is 1 or 0, and the test is whether it is under a half.
    """
    sample = evenly_spaced(len(x), _MAX_RUNS)
    if len(sample) < _MIN_PAIRS:
        return False
    # Straight lines between its deciles even out a skewed input, and keep how close two neighbours are.
    shares = np.linspace(0, 1, 11)
    z = np.column_stack([np.interp(column, np.quantile(column, shares), shares) for column in x[sample].T])
    distances, neighbours = (values[:, 1] for values in KDTree(z).query(z, 2))
    pairs = np.unique(np.sort([np.arange(len(sample)), neighbours], axis=0), axis=1, return_index=True)[1]
    pairs = pairs[distances[pairs] < _MAX_PAIR_DISTANCE]
    distances, changes = distances[pairs], np.abs(y[sample] - y[sample][neighbours])[pairs]
    differ = (distances > 0) & (changes > 0)
    if differ.sum() < max(0.9 * len(differ), _MIN_PAIRS):  # a plateau, or a flag
        return False
    distances, changes = distances[differ], changes[differ]
    logs, log_changes = (values - values.mean() for values in (np.log(distances), np.log(changes)))
    squares = logs @ logs + 1e-300
    slope = logs @ log_changes / squares
    error = np.sqrt(np.sum((log_changes - slope * logs) ** 2) / (len(logs) - 2) / squares)
    return bool(slope + _CRITICAL_Z * error < 0.5)
