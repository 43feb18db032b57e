"""A band's typical width: its median at new points."""

from math import isqrt

import numpy as np
from scipy.special import ndtr, ndtri

from uqbands.data.design import Design
from uqbands.data.repeats import seen_rows
from uqbands.numerics.arrays import Array, centred_ranks

from .band import Band
from .predictor import Predictor
from .ranking.promise import LOWER, OUTWARD, UPPER

_POINTS, _MIN_POINTS, _VALUES = 400, 20, 2_000_000
_MIN_DRAWN = 30  # runs that were not chosen, to show the law alone


def typical_points(band: Band, count: int = _POINTS) -> Array:
    """Return up to so many points like new runs. The band is narrower at the runs themselves."""
    known = band.design.provenance.population
    if known is None or (were_run := seen_rows(band.design.x, known)).all():
        return _like_the_runs(band.design, count)
    return known[~were_run][:count]


def _like_the_runs(design: Design, count: int) -> Array:
    """Each point averages two runs' normal scores, which keeps a Gaussian dependence.

    A marginal is interpolated through a few quantiles only, or narrow gaps would get as many points as wide ones.
    """
    is_drawn = ~design.chosen
    x = design.x[is_drawn] if is_drawn.sum() >= _MIN_DRAWN else design.x
    scores = ndtri(np.column_stack([centred_ranks(column) for column in x.T]) / len(x))
    sums = scores[np.random.default_rng(0).integers(len(x), size=(2, count))].sum(axis=0)
    shares, knots = ndtr((sums - sums.mean(axis=0)) / (sums.std(axis=0) + 1e-9)), np.linspace(0, 1, isqrt(len(x)) + 1)
    points = np.column_stack(
        [
            np.interp(share, knots, np.quantile(values, knots))
            if column.levels is None
            else np.quantile(values, share, method="inverted_cdf")
            for column, values, share in zip(design.inputs, x.T, shares.T, strict=True)
        ]
    )
    return points if (outside := design.outside(points)).all() else points[~outside]


def typical_widths(predictor: Predictor) -> Array:
    """Return one for each output. A field's is averaged over its nodes, and a one-sided band's runs from the mean."""
    design = predictor.design
    x = typical_points(predictor.band)[: max(_VALUES // design.y.shape[1], _MIN_POINTS)]
    x = x if (crashing := predictor.likely_to_crash(x)).all() else x[~crashing]
    if len(predictor.sides) == 2:
        widths = np.subtract(*predictor.bounds(x)[[UPPER, LOWER]])
    else:
        widths = OUTWARD[predictor.sides[0]] * (predictor.bound(x, predictor.sides[0]) - predictor.mean(x))
    return np.median(design.response.shaped(widths).mean(axis=1), axis=0)
