"""A CV+ bound with its kinks rounded, for optimisers.

The order statistic switches from fold to fold, and a design point often lies on such a switch. There the gradient
jumps, and FORM's solvers zigzag until they give up.
"""

import numpy as np
from scipy.special import expit

from uqbands.numerics.arrays import Array

from .rules import Ranking

SOFTNESS = 0.05  # of the band's half-width; a narrower rounding is nearly as hard on a solver as the kink
_STEPS = 20  # Newton's need about six, once they are no longer cut


def rounded_rank(edges: Array, ranking: Ranking, start: Array, softness: Array) -> Array:
    """Return b such that `Σᵢ weightᵢ · logistic((b − edgeᵢ)/softness)` is the mass, less half a run.

    `edges` is (runs, points), and `start` the exact order statistic, to which b tends as the softness vanishes.
    """
    weights, bound = ranking.weights, start.copy()
    target = (np.ceil(ranking.mass - 1e-9) if np.isin(weights, (0, 1)).all() else ranking.mass) - weights.max() / 2
    for _ in range(_STEPS):
        under = expit((bound - edges) / softness)
        step = (target - weights @ under) / (weights @ (under * (1 - under)) + 1e-300)
        bound += softness * step.clip(-1, 1)
    return bound
