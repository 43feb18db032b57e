"""A warped input grows steep toward a pole beyond the runs. Fitted to one outlying run, that pole can be spurious."""

import numpy as np

from uqbands.means.gp.average import Average
from uqbands.means.gp.posterior import Posterior
from uqbands.numerics.arrays import Array, Mask, evenly_spaced

SAFE_CURVATURE = 0.5  # its pole is half a range past the runs
_OUTERMOST = 4  # new runs seldom fall farther past the last one than this many gaps span
_PROBES, _SHARE = 8, 0.3  # the runs that are moved that far, and the share of them at which the variance may explode
_STD_RATIO = 4.0  # to the plain process, which itself is unsure there


def spurious_poles(warped: Posterior, plain: Average, x: Array) -> Mask:
    """Mark the inputs that have one, by comparing two processes just past the runs `x`, on each warp's steep side.

    Near a true pole the warped mean may leave the plain one far behind, but its variance stays small beside that gap.
    Near a spurious one the variance explodes.
    """
    columns, strong = plain.columns, np.abs(warped.axes.curvature) > SAFE_CURVATURE
    if not strong.any():
        return strong
    inputs, rising, few = columns[strong], np.sort(x[:, columns[strong]], axis=0), min(_OUTERMOST, len(x) - 1)
    beyond = np.where(warped.axes.curvature[strong] > 0, 2 * rising[0] - rising[few], 2 * rising[-1] - rising[-1 - few])
    points = np.repeat(x[None, evenly_spaced(len(x), _PROBES)], len(inputs), axis=0)  # (inputs, probes, d)
    points[np.arange(len(inputs)), :, inputs] = beyond[:, None]
    found, reference = (
        process.predict_with_std(points.reshape(-1, x.shape[1])) for process in (Average.alone(warped, columns), plain)
    )
    explodes = found.std > np.maximum(_STD_RATIO * reference.std, np.abs(found.mean - reference.mean))
    strong[strong] = explodes.reshape(len(inputs), -1).mean(axis=1) > _SHARE
    return strong
