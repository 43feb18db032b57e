"""Which inputs the mean depends on, under their laws or, failing those, over the runs that were not chosen."""

import numpy as np

from uqbands.conformal.predictor import Predictor
from uqbands.numerics.derivatives import pick_freeze

_MIN_POINTS, _MAX_POINTS, _COST = 256, 4096, 2e6  # the cost is points × inputs × runs


def ranked_inputs(predictor: Predictor, output: int) -> dict[str, float]:
    """Return Jansen's total Sobol' indices under the marginals, scaled to add up to 1, from the largest.

    They are rough, and ignore any dependence. There are none if the user's own model has no value between the runs.
    """
    design = predictor.design
    x = design.x if design.adaptive.all() else design.x[~design.adaptive]
    x = x if design.provenance.population is None else design.provenance.population
    count = int(np.clip(_COST / design.x.size, _MIN_POINTS, _MAX_POINTS))
    a, b = x[np.random.default_rng(0).integers(len(x), size=(2, count))]
    try:
        means = pick_freeze(lambda points: predictor.mean(points, [output])[:, 0], a, b)
    except ValueError:
        return {}
    changes = np.mean(((means[1:] - means[0]) / (np.ptp(means) or 1.0)) ** 2, axis=1)
    shares = changes / (changes.sum() or 1.0)
    return {design.input_names[place]: float(shares[place]) for place in np.argsort(-shares, kind="stable")}
