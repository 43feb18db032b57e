"""A few processes whose average stands for that of many, since each one costs time at every prediction."""

import numpy as np

from uqbands.numerics.arrays import Array

BUDGET = 5.0  # the cost of a prediction, in plain processes
_RIDGE = 0.1  # it keeps near-copies from taking large weights of opposite signs


def thinned(gaps: Array, costs: Array, budget: float) -> tuple[list[int], Array]:
    """Return the processes to keep, the first among them, and weights that bring their `gaps` from a target near zero.

    `gaps` is (processes, points). Each step adds the process that closes the most of the squared gap for its
    cost, and solves for the weights again, until the `budget` is spent. Unlike the heaviest few, those kept differ.
    """
    gram, kept, shares = gaps @ gaps.T, [0], np.ones(1)
    gram /= gram.trace() or 1.0
    while True:
        along = shares @ gram[kept]
        left = along[kept] @ shares  # the squared gap that remains
        slopes = (along - left) / np.sqrt(costs * np.abs(gram.diagonal() - 2 * along + left) + 1e-30)
        slopes[kept] = slopes[costs > budget - costs[kept].sum()] = np.inf
        if slopes.min() >= 0:
            break
        kept.append(int(slopes.argmin()))
        block = gram[np.ix_(kept, kept)]
        shares = np.linalg.solve(block + np.diag(_RIDGE * block.diagonal() + 1e-15), np.ones(len(kept))).clip(1e-9)
        shares /= shares.sum()
    return kept, shares
