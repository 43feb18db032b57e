"""Learning the size of the simulator's own error from the measurements."""

import numpy as np
from scipy.special import logsumexp, softmax

from .peaks import Climber

_SHARES = np.geomspace(1e-3, 3, 12)  # of each output's spread, all equally likely


def with_learned_tolerances(climber: Climber) -> Climber:
    """Take their root mean square under the posterior, with the unknowns integrated out by Laplace's method.

    The likeliest tolerance would often be zero, since a few measurements seldom rule that out.
    """
    likelihood, evidences = climber.likelihood, []
    spreads = likelihood.surrogate.spreads()
    for share in _SHARES:
        tolerant = likelihood.tolerating(share * spreads)
        peaks = climber.under(tolerant).peaks(likelihood.measurements.values[None])
        masses = (np.linalg.slogdet(peaks.covariances)[1] - peaks.depths) / 2
        evidences.append(logsumexp(masses) - tolerant.log_determinant / 2)
    return climber.under(likelihood.tolerating(np.sqrt(softmax(evidences) @ _SHARES**2) * spreads))
