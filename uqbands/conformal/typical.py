"""A band's typical width: its median at new points."""

from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from uqbands.data.design import Design
from uqbands.data.runs import Role
from uqbands.numerics.arrays import Array, centred_ranks

from .predictor import Predictor
from .ranking.promise import LOWER, OUTWARD, UPPER

_POINTS, _MIN_POINTS, _VALUES = 400, 20, 2_000_000
_MIN_DRAWN = 9  # runs that were not chosen, and so show the law


def typical_points(design: Design, count: int = _POINTS) -> Array:
    """Return points like new runs, where their law is not known. The band is narrower at the runs themselves.

    Each averages two runs' normal scores, which keeps every marginal and a Gaussian dependence.
    """
    is_drawn = design.runs.roles != Role.ADAPTIVE
    x = design.x[is_drawn] if is_drawn.sum() >= _MIN_DRAWN else design.x
    scores = ndtri(np.column_stack([centred_ranks(column) for column in x.T]) / len(x))
    shares = ndtr(scores[np.random.default_rng(0).integers(len(x), size=(2, count))].sum(axis=0) / np.sqrt(2))
    methods: Any = ["hazen" if column.levels is None else "inverted_cdf" for column in design.inputs]
    points = np.column_stack([np.quantile(x[:, at], shares[:, at], method=method) for at, method in enumerate(methods)])
    return points if (outside := design.outside(points)).all() else points[~outside]


def typical_widths(predictor: Predictor, points: Array | None = None) -> Array:
    """Return one for each output. A field's is averaged over its nodes, and a one-sided band's runs from the mean."""
    design = predictor.design
    x = typical_points(design) if points is None else points
    x = x[: min(_POINTS, max(_VALUES // design.y.shape[1], _MIN_POINTS))]
    x = x if (crashing := predictor.likely_to_crash(x)).all() else x[~crashing]
    if len(predictor.sides) == 2:
        widths = np.subtract(*predictor.bounds(x)[[UPPER, LOWER]])
    else:
        widths = OUTWARD[predictor.sides[0]] * (predictor.bound(x, predictor.sides[0]) - predictor.mean(x))
    return np.median(design.response.shaped(widths).mean(axis=1), axis=0)
