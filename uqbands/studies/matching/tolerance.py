"""Learning the size of the simulator's own error from the measurements."""

from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp, softmax

from uqbands.numerics.arrays import Array

from .measurements import Measurements
from .peaks import Climber

_SHARES = np.geomspace(1e-3, 3, 12)  # of each output's spread, all equally likely


def with_learned_tolerances(
    measurements: Measurements, spreads: Array, climber_of: Callable[[Measurements], Climber]
) -> Measurements:
    """Take their root mean square under the posterior, with the unknowns integrated out by Laplace's method.

    The likeliest tolerance would often be zero, since a few measurements seldom rule that out.
    """
    evidences = []
    for share in _SHARES:
        climber = climber_of(measurements.tolerating(share * spreads))
        peaks = climber.peaks(measurements.values[None])
        masses = (np.linalg.slogdet(peaks.covariances)[1] - peaks.depths) / 2
        evidences.append(logsumexp(masses) - climber.likelihood.log_determinant / 2)
    return measurements.tolerating(np.sqrt(softmax(evidences) @ _SHARES**2) * spreads)
