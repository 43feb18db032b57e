"""Which inputs the mean depends on, over the values of the runs that were not chosen adaptively."""

import numpy as np

from uqbands.conformal.predictor import Predictor
from uqbands.numerics.arrays import Array

_POINTS = 256


def influence(predictor: Predictor, output: int) -> Array:
    """Return each input's share in how much the mean changes when that input alone is taken from another run.

    For independent inputs these are rough total Sobol' indices, scaled to add up to 1.
    """
    design = predictor.design
    x, count = design.x if design.adaptive.all() else design.x[~design.adaptive], len(design.inputs)
    first, second = x[np.random.default_rng(0).integers(len(x), size=(2, _POINTS))]
    swapped = np.where(np.eye(count + 1, count, dtype=bool)[:, None], second, first)
    means = predictor.mean(swapped.reshape(-1, count), [output]).reshape(count + 1, -1)
    changes = np.mean(((means[:-1] - means[-1]) / (np.ptp(means) or 1.0)) ** 2, axis=1)
    return changes / (changes.sum() or 1.0)


def ranked_inputs(predictor: Predictor, output: int) -> dict[str, float]:
    """Return none if the user's own model has no value between the runs."""
    try:
        shares = influence(predictor, output)
    except ValueError:
        return {}
    return {predictor.design.input_names[place]: float(shares[place]) for place in np.argsort(-shares, kind="stable")}
