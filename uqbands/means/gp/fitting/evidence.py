"""From the height of a posterior's mode to the evidence, by which candidates are compared."""

import numpy as np

from uqbands.numerics.arrays import Array
from uqbands.numerics.linear import inverse_root


def occam_charge(information: Array, spreads: Array, runs: int) -> float:
    """Return how much the mode's height flatters a candidate.

    With A the information in units of the priors' `spreads`, the runs determine p = tr A(I + A)⁻¹ parameters (MacKay,
    1992). Laplace's charge, ½ log|I + A|, is right for a fit with about as many of them as runs. With runs to spare it
    would punish an exact law for being exact, so it gives way to ½ p.
    """
    scaled = information * spreads[:, None] * spreads
    scaled.flat[:: len(scaled) + 1] = 1 + (1 + 1e-9) * scaled.diagonal()  # past 1e16, the 1 alone is lost to rounding
    root = inverse_root(scaled)
    determined = len(root) - np.vdot(root, root)
    used = min(determined / runs, 1.0)
    return float((1 - used) * determined / 2 - used * np.log(root.diagonal()).sum())
