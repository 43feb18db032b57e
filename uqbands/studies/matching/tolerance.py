"""Learning the size of the simulator's own error from the measurements."""

import numpy as np
from scipy.special import logsumexp, softmax

from uqbands.numerics.arrays import Array

from .calibration import Setting

_SHARES = np.geomspace(1e-3, 3, 12)  # of each output's standard deviation over the runs, all equally likely


def learned_tolerances(setting: Setting) -> Array:
    """Return their root mean square under the posterior, with the unknowns integrated out by Laplace's method.

    The likeliest tolerance would often be zero, since a few measurements seldom rule that out.
    """
    design, measurements = setting.band.design, setting.measurements
    spreads = np.sqrt(design.response.shaped(design.y.var(axis=0)).mean(axis=0))
    surrogate, evidences = setting.surrogate(0), []
    for share in _SHARES:
        climber = setting.climber(surrogate, measurements.tolerating(share * spreads))
        peaks = climber.peaks(measurements.values[None])
        masses = (np.linalg.slogdet(peaks.covariances)[1] - peaks.depths) / 2
        evidences.append(logsumexp(masses) - climber.likelihood.log_determinant / 2)
    return np.sqrt(softmax(evidences) @ _SHARES**2) * spreads
