"""Soft-margin kSoS for fixed residuals, many fits at once, on a factor of A with few columns (Burer and Monteiro).

    minimise  b · mean(fᵢ + (rᵢ² − fᵢ)₊ / τ) + tr A + (tr A)²,   where fᵢ = φᵢ'Aφᵢ and A = BB'.

About a share τ of the r² then lie above f. The hinge is rounded: a run counts as outside by `s = r⁴/(r⁴ + f²)`.
"""

import numpy as np

from uqbands.numerics.arrays import Array, Mask

RANK = 2  # the optimum seldom has more squares, and fits are averaged
_STEPS, _STEP, _MOMENTUM = 16, 0.5, 0.5  # the curvature is about twice its estimate, and widths settle to 1%


def fit_squares(features: Array, residuals: Array, uses: Mask, b: float, outside: float) -> Array:
    """Return each fit's B', (fits, RANK, p), from `features` (n, p) and the runs that it `uses`, (fits, n)."""
    spectrum, rotation = np.linalg.eigh(b / len(features) * features.T @ features)
    phi = features @ rotation  # (n, p), with orthogonal columns: the curvature is then nearly diagonal
    costs, fourths = b * uses / np.maximum(uses.sum(axis=1, keepdims=True), 1), residuals**4 + 1e-100
    # The first function starts at 1, and the others as small multiples of the smoothest features.
    factors = np.zeros((len(uses), RANK, len(spectrum)))
    factors[:, 0] = b * phi.mean(axis=0) / (spectrum + 3)
    for square in range(1, min(RANK, len(spectrum))):
        factors[:, square, -1 - square] = 0.3 * np.sqrt(b / (spectrum[-1 - square] + 30))
    move, scaled_fourths, by_run = np.zeros(factors.shape), costs * fourths / outside, phi.T.copy()
    for _ in range(_STEPS):
        roots = factors @ by_run  # (fits, RANK, n)
        f, flat = np.vecdot(roots.mT, roots.mT), factors.reshape(len(factors), 1, -1)
        pulls = scaled_fourths / (fourths + f * f) - costs
        ridge = 1 + 2 * flat @ flat.mT
        move = _MOMENTUM * move + _STEP * ((roots * pulls[:, None]) @ phi - ridge * factors) / (spectrum + ridge)
        factors += move
    return factors @ rotation.T
