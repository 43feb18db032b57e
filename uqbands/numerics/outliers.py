"""Which runs stand out: by a value many ranges from all others, or by an error far beyond all the others'."""

from itertools import product

import numpy as np

from .arrays import Array, Indices, Mask

MOST_BAD = 0.1  # of the runs, and one more: a larger share is a regime of the simulator
GAP = 3.0  # between the smallest bad error and the largest sound one. Real simulators' tails seldom leave as much
_USUAL, _FAR = 0.8, 2.3  # a bad error is also this many gaps above that quantile of the others
# Of the output's middle range. A close fit has its own rare errors, so a slight one must be very many times the usual.
_NEGLIGIBLE, _SLIGHT, _VERY_MANY = 3e-3, 0.2, 25.0
_FLANK = 3.5  # times the usual error: a neighbour that errs so much, and the same way, is on the same peak or step
_NEIGHBOURS = 2
_MANY_RANGES, _MOST_AT_AN_END = 10, 3
FEWEST_RESULTS = 5  # different ones: a flag or a step has no range to compare with


def far_values(y: Array) -> Array:
    """Return the few extreme values that lie many ranges from all the others. No unit or origin matters."""
    rising = np.unique(y[np.isfinite(y)])
    far, scaled = rising[:0], rising / 100  # differences of the largest floats must not overflow
    for low, high in product(range(_MOST_AT_AN_END + 1), repeat=2):
        end = len(rising) - high
        if end - low >= FEWEST_RESULTS and low + high > len(far):
            gaps = np.append(scaled[low] - scaled[:low], scaled[end:] - scaled[end - 1])
            if gaps.min() > _MANY_RANGES * (scaled[end - 1] - scaled[low]):
                far = np.append(rising[:low], rising[end:])
    return far


def lone_far_runs(y: Array) -> Mask:
    """Mark each such value that only one run has, unless the others thin out toward it, as decades do."""
    far = np.isin(y, far_values(y))
    low, middle, high = np.quantile(y[~far], [0, 0.5, 1])
    _, places, counts = np.unique(y, return_inverse=True, return_counts=True)
    return far & (counts[places] == 1) & (_MANY_RANGES * min(middle - low, high - middle) > high - low)


def most_bad(runs: int) -> int:
    return 1 + int(MOST_BAD * runs)


def standing_out(sizes: Array, gap: float = GAP) -> Mask:
    """Mark the largest sizes, down to the last `gap` among them."""
    falling, most = np.sort(sizes)[::-1], min(most_bad(len(sizes)), len(sizes) - 1)
    least = np.maximum(
        gap * falling[1 : most + 1], _FAR * gap * falling[most:][int((1 - _USUAL) * len(falling[most:]))]
    )
    counts = np.flatnonzero(falling[:most] > least)
    return sizes >= falling[counts[-1]] if len(counts) else np.zeros(len(sizes), bool)


def is_material(y: Array, means: Array) -> Mask:
    errors, middle = np.abs(y - means), np.ptp(np.sort(y)[[len(y) // 10, -1 - len(y) // 10]])
    return errors > np.clip(_VERY_MANY * np.quantile(errors, _USUAL), _NEGLIGIBLE * middle, _SLIGHT * middle)


def runs_away(errors: Array, means: Array) -> Mask:
    """The highest prediction that is far too low may be where the output runs away, and likewise the lowest."""
    return np.where(errors > 0, means == means.max(), means == means.min())


def isolated(suspects: Mask, z: Array, errors: Array, means: Array, groups: Indices) -> Mask:
    """Keep the suspects that no other run bears out. `errors` are signed and standardised, and `z` scaled inputs."""
    kept, usual = suspects.copy(), np.quantile(np.abs(errors[~suspects]), _USUAL)
    for run in np.flatnonzero(suspects):
        others, sign = np.flatnonzero(groups != groups[run]), np.sign(errors[run])
        nearest = others[np.argsort(((z[others] - z[run]) ** 2).sum(axis=1), kind="stable")[:_NEIGHBOURS]]
        # Two bad runs are sometimes near each other by chance, but seldom each other's nearest.
        flanks = (sign * errors[nearest] > _FLANK * usual) & (~suspects[nearest] | (nearest == nearest[:1]))
        kept[run] = not flanks.any()
    return kept & ~runs_away(errors, means)
