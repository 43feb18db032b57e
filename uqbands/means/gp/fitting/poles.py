"""A bent input has a pole beyond the runs. Bent to suit an outlying run, it can lie where new runs still fall."""

import numpy as np

from uqbands.means.gp.average import Average
from uqbands.means.gp.posterior import Posterior
from uqbands.numerics.arrays import Array, Mask, evenly_spaced

SAFE_BEND = 0.5  # its pole is half a range past the runs
_OUTERMOST = 4  # new runs seldom fall farther past the last one than this many gaps span
_PROBES, _SHARE = 8, 0.3  # runs that are moved that far, and the share of them that a process may lose
_DEVIATIONS = 4.0  # of the plain process, which itself is unsure there


def false_poles(bent: Posterior, plain: Average, x: Array) -> Mask:
    """Mark the columns that have one, by comparing two processes just past their runs `x`, on each bend's steep side.

    A law with a true pole may leave the plain process far behind, but is then sure of it. With a false one it is lost.
    """
    columns, strong = plain.columns, np.abs(bent.axes.bend) > 1.001 * SAFE_BEND
    if not strong.any():
        return strong
    inputs, rising, few = columns[strong], np.sort(x[:, columns[strong]], axis=0), min(_OUTERMOST, len(x) - 1)
    beyond = np.where(bent.axes.bend[strong] > 0, 2 * rising[0] - rising[few], 2 * rising[-1] - rising[-1 - few])
    points = np.repeat(x[None, evenly_spaced(len(x), _PROBES)], len(inputs), axis=0)  # (inputs, probes, d)
    points[np.arange(len(inputs)), :, inputs] = beyond[:, None]
    own, usual = (
        process.predict_with_std(points.reshape(-1, x.shape[1])) for process in (Average.alone(bent, columns), plain)
    )
    is_lost = own.std > np.maximum(_DEVIATIONS * usual.std, np.abs(own.mean - usual.mean))
    strong[strong] = is_lost.reshape(len(inputs), -1).mean(axis=1) > _SHARE
    return strong
