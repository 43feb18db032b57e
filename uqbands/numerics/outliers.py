"""Which runs stand out: by a value many ranges from all others, or by an error far beyond all the others'."""

from itertools import product

import numpy as np

from .arrays import Array, Indices, Mask

MIN_RUNS = 12  # fewer cannot tell an outlier from the function
MIN_RESULTS = 5  # different ones: a flag or a step has no range to compare with
_MAX_SHARE = 0.1  # of the runs, and one more: a larger share is a regime of the simulator
_GAP = 3.0  # between the smallest size that stands out and the next. Real simulators' tails seldom leave as much
_IMPLAUSIBLE = 50.0
_NEIGHBOURS, _AGREEMENT = 8, 0.7  # one of so many neighbours, this share of the way to a run's output, bears it out
_SLIGHT = 0.05  # of the outputs' range: neighbours differ by that much on any slope, so they bear nothing out
MANY_RANGES, _MAX_AT_AN_END = 10, 3


def far_values(y: Array) -> Array:
    """Return the few extreme values that lie many ranges from all the others. No unit or origin matters."""
    rising = np.unique(y[np.isfinite(y)])
    far, scaled = rising[:0], rising / 100  # differences of the largest floats must not overflow
    inner = scaled[-1 - _MAX_AT_AN_END] - scaled[_MAX_AT_AN_END] if len(rising) > 2 * _MAX_AT_AN_END else 0.0
    if inner and scaled[-1] - scaled[0] <= MANY_RANGES * inner:
        return far
    for low, high in product(range(_MAX_AT_AN_END + 1), repeat=2):
        end = len(rising) - high
        if end - low >= MIN_RESULTS and low + high > len(far):
            gaps = np.append(scaled[low] - scaled[:low], scaled[end:] - scaled[end - 1])
            if gaps.min() > MANY_RANGES * (scaled[end - 1] - scaled[low]):
                far = np.append(rising[:low], rising[end:])
    return far


def far_runs(y: Array) -> Mask:
    """Mark each such value that only one run has, unless the others thin out toward it, as decades do."""
    if not len(values := far_values(y)):
        return np.zeros(len(y), bool)
    far = np.isin(y, values)
    low, middle, high = np.quantile(y[~far], [0, 0.5, 1])
    _, places, counts = np.unique(y, return_inverse=True, return_counts=True)
    return far & (counts[places] == 1) & (MANY_RANGES * min(middle - low, high - middle) > high - low)


def max_outliers(runs: int) -> int:
    return min(1 + int(_MAX_SHARE * runs), runs - 1)


def standing_out(sizes: Array) -> Mask:
    """Mark the few largest sizes, down to the last wide gap among them."""
    falling = np.sort(sizes)[::-1][: max_outliers(len(sizes)) + 1]
    return sizes >= falling[:-1][falling[:-1] > _GAP * falling[1:]].min(initial=np.inf)


def implausible(among: Mask, y: Array, mean: Array, std: Array) -> Mask:
    """Keep the runs that are likelier under a uniform law on the others' range than under their predictive law.

    That law is taken for Student's with two degrees of freedom, whose tail falls as the cube. So a residual must be
    many standard deviations, and not a negligible share of the range, as a nearly exact fit's rare errors are.
    """
    residuals = np.abs(y - mean)
    return among & (residuals / std > np.sqrt(_IMPLAUSIBLE * np.ptp(y[~among]) / (residuals + 1e-200)))


def is_isolated(among: Mask, z: Array, y: Array, mean: Array, groups: Indices) -> Mask:
    """Keep the runs that no neighbour in the scaled inputs `z` bears out, as one on the same peak or step would.

    The highest prediction that is far too low may be where the output runs away, so it is not kept; nor is its mirror.
    """
    isolated = among.copy()
    for run in np.flatnonzero(among):
        others = np.flatnonzero(groups != groups[run])
        nearest = others[np.argsort(((z[others] - z[run]) ** 2).sum(axis=1), kind="stable")[:_NEIGHBOURS]]
        residual = y[run] - mean[run]
        is_borne_out = ((y[nearest] - mean[run]) / residual > _AGREEMENT).any()
        isolated[run] = not is_borne_out or abs(residual) < _SLIGHT * np.ptp(y[~among])
    return isolated & ~(np.where(y > mean, mean == mean.max(), mean == mean.min()))
